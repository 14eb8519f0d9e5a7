"""Formulas: from a plain torch function and one input to a whole spec. `builder` is the way in."""
