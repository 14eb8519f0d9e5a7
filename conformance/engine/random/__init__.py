"""Calls and judges a kernel whose formula draws random numbers."""
