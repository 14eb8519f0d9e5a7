"""Which kernels and documents a change affects."""
