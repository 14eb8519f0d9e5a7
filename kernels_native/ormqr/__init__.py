"""Multiplication by Householder reflectors."""
