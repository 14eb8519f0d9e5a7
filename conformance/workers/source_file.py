"""A user's Python file, which every process runs in the same version."""

import hashlib
import importlib.util
import linecache
import sys
import types
from dataclasses import dataclass
from pathlib import Path

from opcheck.conformance import toolchains
from opcheck.conformance.files.limits import BadInput, read_file
from opcheck.conformance.model import UsageError, failed_import, unknown
from opcheck.conformance.model.deadline import Overdue


@dataclass(frozen=True)
class SourceFile:
    """A Python file with its text, so that every process runs the same version of it."""

    path: Path
    text: bytes

    @classmethod
    def read(cls, path: str | Path) -> "SourceFile":
        file = Path(path).expanduser()
        try:
            return cls(file.resolve(), read_file(file, "a Python file"))
        except BadInput as error:
            raise UsageError(f"{path} is {error}") from None
        except FileNotFoundError:
            if siblings := [str(sibling) for sibling in file.parent.glob("*.py")]:
                raise unknown("file", str(path), siblings) from None
            raise UsageError(f"cannot read {path}: there is no such file") from None
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None

    def load(self) -> types.ModuleType:
        """Run the file, once, as a module that can import its neighbours."""
        digest = hashlib.sha256(bytes(self.path) + self.text).hexdigest()[:12]
        name = f"opcheck_file_{digest}"
        if name in sys.modules:
            return sys.modules[name]
        toolchains.prepare_import()
        module = types.ModuleType(name)
        module.__file__ = str(self.path)
        # A file inside a package may use relative imports, and its package's absolute name.
        root, packages = self.path.parent, list[str]()
        while (root / "__init__.py").is_file() and root != root.parent:
            packages.insert(0, root.name)
            root = root.parent
        module.__package__ = ".".join(packages)
        for folder in (Path.cwd(), root, self.path.parent):
            if str(folder) not in sys.path:
                sys.path.insert(len(sys.path) if packages else 0, str(folder))
        sys.modules[name] = module
        try:
            source = importlib.util.decode_source(self.text)
            # Tracers read a function's source, and on another machine the file is not there.
            lines = source.splitlines(keepends=True)
            linecache.cache[module.__file__] = (len(source), None, lines, module.__file__)
            exec(compile(source, module.__file__, "exec"), vars(module))
        except BaseException as error:
            del sys.modules[name]
            if isinstance(error, KeyboardInterrupt | Overdue):
                raise
            raise failed_import(self.path.name, error) from error
        loaded_files[name] = self
        return module


loaded_files: dict[str, SourceFile] = {}
