"""A private name that torch has dropped is said, with torch's version."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from opcheck.conformance.backends.torch.dense import BACKEND
from opcheck.conformance.model import Cell, torch_names
from opcheck.kernels_native.common import torch_names as native_names

ROOT = Path(__file__).parents[3]
LISTED = {
    "conformance": [n for k, names in vars(torch_names).items() if "FOR_" in k for n in names],
    "kernels_native": native_names.NAMES,
}
# The stand-in for a GPU gives these to a torch that was built without them.
SUPPLIED = {"torch._C._cuda_getCurrentRawStream"}


@pytest.mark.parametrize("package", LISTED)
def test_each_private_name_in_the_source_is_listed(package):
    used = set()
    for file in (ROOT / package).rglob("*.py"):
        source = re.sub(r'"torch[^"\n]*"', "", file.read_text(encoding="utf-8"))
        used |= set(re.findall(r"\btorch(?:\.\w+)+", source))
        for module, names in re.findall(r"from (torch[\w.]*) import (.+)", source):
            used |= {f"{module}.{name}" for name in names.split(", ")}
    listed = [name.replace(":", ".") for name in LISTED[package]]
    private = {name for name in used if re.search(r"\._[A-Za-z]", name)} - SUPPLIED
    assert private
    assert {name for name in private if not any(x.startswith(name) for x in listed)} == set()
    assert torch_names.missing(LISTED[package]) is None


def test_a_backend_that_lacks_a_name_is_unavailable(monkeypatch):
    monkeypatch.delattr(torch._C, "_has_storage")
    skip = BACKEND.skip(Cell("cpu", "eager", "forward"))
    assert skip.status == "unavailable"
    assert f"torch {torch.__version__} has no torch._C._has_storage" in skip.reason


def test_formulas_and_native_kernels_name_the_version():
    code = """
import pytest, torch, torch._decomp
del torch._decomp.decomposition_table, torch._C._DisableAutocast
from opcheck import conformance, kernels_native
with pytest.raises(conformance.UsageError) as formulas:
    conformance.assert_conforms(abs, abs, (torch.ones(2),))
with pytest.raises(ImportError) as native:
    kernels_native.i0(torch.ones(2))
print(formulas.value, native.value)
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    for name in ("_decomp.decomposition_table", "_C._DisableAutocast"):
        assert f"torch {torch.__version__} has no torch.{name}" in output
