"""The error model of an elementwise function: units in the last place of its value in mpmath."""
