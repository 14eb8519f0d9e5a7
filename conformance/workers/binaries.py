"""Which compiled libraries a function under test brought into its process."""

import hashlib
import mmap
import re
import sys
import sysconfig
from collections.abc import Collection
from functools import cache
from pathlib import Path

# What frameworks and the system load on demand says nothing about the kernel under test.
_OTHERS = re.compile(
    r"^/(usr/)?lib(64)?/|-packages/(numpy|scipy|torch|triton|paddle|jax\w*|nvidia|ml_dtypes|"
    r"charset_normalizer|markupsafe|google|yaml|PIL|pillow|flint|python_flint|gmpy2)[./]|"
    r"/torchinductor_|/triton/_C/"
)


def mapped() -> frozenset[str]:
    try:
        lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return frozenset()
    fields = (line.split(maxsplit=5) for line in lines)
    return frozenset(row[5] for row in fields if len(row) == 6 and "x" in row[1])


@cache
def mark() -> frozenset[str]:
    """Remember what is loaded before any function under test is."""
    return mapped()


def loaded(libraries: Collection[str] | None = None) -> dict[str, str]:
    """The libraries loaded since `mark`, and opcheck's own kernels, each with its SHA-256.

    A function that was given brought its own in earlier. They are those of the packages that it is
    seen to use, and any that are installed nowhere.
    """

    def is_its_own(path: str) -> bool:
        if libraries is None:
            return "/kernels_native/" in path
        package = re.search(r"-packages/(\w+)", path)
        return package[1] in libraries if package else not path.startswith(sys.base_prefix)

    standard = sysconfig.get_config_var("DESTSHARED") or "\0"
    return {
        path: _digest(path)
        for path in sorted(path for path in mapped() if not _OTHERS.search(path))
        if (path not in mark() or is_its_own(path)) and not path.startswith(standard)
        if Path(path).is_file()
    }


def of_kernels(packages: Collection[str]) -> list[str]:
    """The loaded extensions of torch, and the binaries that are in these packages or in none."""

    def is_one(path: str) -> bool:
        if package := re.search(r"-packages/(\w+)", path):
            return package[1] in packages or _extends_torch(path)
        return not path.startswith((f"{sys.base_prefix}/lib", f"{sys.base_prefix}/bin"))

    return [path for path in mapped() if not _OTHERS.search(path) and is_one(path)]


@cache
def _extends_torch(path: str) -> bool:
    return contains(path, b"libc10.so")


def contains(path: str, *words: bytes) -> bool:
    """Whether a library has each of these in it. One that has been deleted has none."""
    if not Path(path).is_file():
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return all(data.find(word) >= 0 for word in words)


@cache
def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
