"""The five packages. import-linter checks who imports whom, in scripts/lint."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ["kernels_native", "conformance", "rfc_lint", "reports", "cli"]


def test_the_packages_are_importable_under_opcheck_alone(tmp_path):
    code = (
        "from importlib.util import find_spec as find;"
        f"print([(bool(find('opcheck.' + p)), bool(find(p))) for p in {PACKAGES}])"
    )
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert ast.literal_eval(found) == [(True, False)] * len(PACKAGES)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_keeps_at_most_eight_loose_files(package):
    assert len([path for path in (ROOT / package).iterdir() if path.is_file()]) <= 8
