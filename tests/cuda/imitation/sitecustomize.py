"""With this folder on PYTHONPATH, every process finds two GPUs, which the CPU imitates."""

import runpy
from importlib import import_module
from pathlib import Path

# By its path, since opcheck may not be installed yet.
_HOOK = Path(__file__).parents[3] / "conformance" / "toolchains" / "import_hook.py"
after_import = runpy.run_path(str(_HOOK))["after_import"]
after_import("torch", lambda: import_module("imitated_torch").install())
after_import("triton", lambda: import_module("imitated_triton").install())
