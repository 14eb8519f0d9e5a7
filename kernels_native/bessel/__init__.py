"""The modified Bessel functions."""
