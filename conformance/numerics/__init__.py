"""Arrays and numbers: dtypes, layouts, wide arithmetic, and the comparison with a reference."""
