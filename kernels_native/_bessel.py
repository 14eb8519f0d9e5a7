"""The bessel operators."""
