"""The cases of a formula."""

from opcheck.conformance.model import torch_names

torch_names.require(torch_names.FOR_FORMULAS)
