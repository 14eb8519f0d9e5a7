"""Arrays as every part holds them. Unlike the rest of the model, this imports NumPy."""
