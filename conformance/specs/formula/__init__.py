"""Specs from a formula in torch: `inferred` from a user's example, or `declared` by the catalogue.

Both are called by one `Convention`, and become a spec through one `FormulaOperator`.
"""
