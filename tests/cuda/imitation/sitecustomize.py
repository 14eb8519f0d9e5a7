"""With this folder on PYTHONPATH, every process finds two GPUs, which the CPU imitates."""

from importlib import import_module

from opcheck.conformance.toolchains.import_hook import after_import

after_import("torch", lambda: import_module("imitated_torch").install())
after_import("triton", lambda: import_module("imitated_triton").install())
