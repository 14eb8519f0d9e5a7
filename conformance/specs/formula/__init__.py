"""Formulas: from a plain torch function and one input to a whole spec. `builder` is the way in."""

from opcheck.conformance.model import torch_names

torch_names.require(torch_names.FOR_FORMULAS)
