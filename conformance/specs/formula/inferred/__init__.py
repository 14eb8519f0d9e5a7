"""`from_formula`: what a user's example shows of how a formula is called, and on what."""

from opcheck.conformance.model import torch_names

torch_names.require(torch_names.FOR_FORMULAS)
