"""What the families of kernels share: argument checks, threads, BLAS, and the glue to torch."""
