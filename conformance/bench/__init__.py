"""Times the native kernels beside their peers."""
