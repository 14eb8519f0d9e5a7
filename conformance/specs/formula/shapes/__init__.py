"""The shapes that a formula takes: which axes vary together, and what each size costs."""

from opcheck.conformance.model import torch_names

torch_names.require(torch_names.FOR_FORMULAS)
