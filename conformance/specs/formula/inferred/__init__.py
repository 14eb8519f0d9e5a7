"""`from_formula`: what a user's example shows of how a formula is called, and on what."""
