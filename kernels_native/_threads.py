"""The threads that kernels use."""
