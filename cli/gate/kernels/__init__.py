"""Builds and judges the kernels that a change affects."""
