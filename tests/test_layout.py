"""The five packages, and who may import whom."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "kernels_native": set(),
    "conformance": {"kernels_native"},
    "rfc_lint": set(),
    "reports": {"conformance", "rfc_lint"},
    "cli": {"kernels_native", "conformance", "rfc_lint", "reports"},
}


def imported_packages(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = ((prefix + alias.name).split(".") for alias in node.names)
            yield from (parts[1] for parts in names if parts[0] == "opcheck" and len(parts) > 1)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_a_package_imports_only_those_below_it(package):
    used = {name for file in (ROOT / package).rglob("*.py") for name in imported_packages(file)}
    assert used - {package} <= MAY_IMPORT[package]


def test_the_packages_are_importable_under_opcheck_alone(tmp_path):
    code = (
        "from importlib.util import find_spec as find;"
        f"print([(bool(find('opcheck.' + p)), bool(find(p))) for p in {list(MAY_IMPORT)}])"
    )
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert ast.literal_eval(found) == [(True, False)] * len(MAY_IMPORT)
