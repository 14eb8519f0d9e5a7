"""Specs of factorisations and solvers, which are judged by their residuals."""
