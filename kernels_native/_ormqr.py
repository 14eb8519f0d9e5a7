"""The ormqr operators."""
