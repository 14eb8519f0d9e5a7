"""The error model that follows each rounding through a formula. Only `variances` needs no torch."""
