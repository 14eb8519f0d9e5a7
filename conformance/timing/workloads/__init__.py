"""One module for each family of operators, with its `Benchmark`s in a tuple named BENCHMARKS."""
