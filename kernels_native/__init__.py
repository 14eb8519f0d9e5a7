"""C++ kernels for NumPy arrays, SciPy sparse arrays and torch tensors."""
