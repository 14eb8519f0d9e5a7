"""A real git repository that holds a small project, and the gate run on it."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.reports.gate_result import GateResult
from opcheck.reports.rendering import render
from opcheck.reports.storage import read

SPEC = """\
import numpy as np
from opcheck.conformance import Bound, Case, Measure, Output, Spec

def shapes(draw):
    for shape in [(), (4000,), (2, 3), (2, 1, 2)]:
        yield Case((draw.values(shape),))

def reference(case):
    # Doubling is exact in binary floating point.
    exact = 2 * case.arrays[0].astype(float)
    return lambda got: [Measure("output", float(np.max(abs(got - exact))), Bound(0.01, 0))]

twice = Spec(
    name="twice",
    arguments=("x",),
    dtypes=("float32", "float64"),
    families=(shapes,),
    outputs=lambda case: [Output(case.arrays[0].shape, case.arrays[0].dtype.name)],
    reference=reference,
)
"""
CONFIG = """\
rfcs = ["rfcs/**/*.md"]
specs = ["spec.py"]
{top}
[[kernels]]
op = "twice"
impl = "kernels/twice.py:twice"
paths = {paths}
{entry}
"""
CPP = """\
extern "C" void twice(double* x, long n) {{
  for (long i = 0; i < n; ++i) x[i] *= {factor};
}}
"""
WRAPPER = """\
import ctypes, pathlib
import numpy as np

library = ctypes.CDLL(str(pathlib.Path(__file__).parent / {library!r}))

def twice(x):
    y = np.array(x, np.float64, order="C")
    library.twice(ctypes.c_void_p(y.ctypes.data), ctypes.c_long(y.size))
    return y.astype(x.dtype)
"""


@dataclass
class Outcome:
    status: int
    error: str
    result: GateResult | None

    @property
    def text(self):
        return render(self.result, "text", width=200)

    def steps(self, kind):
        return [step for step in self.result.steps if step.kind == kind]

    def step(self, kind):
        (only,) = self.steps(kind)
        return only

    @property
    def judged(self):
        return (
            [subject.impl for subject in self.result.report.subjects] if self.result.report else []
        )

    @property
    def verdict(self):
        return self.status, self.result.verdict

    @property
    def notices(self):
        return "\n".join(self.result.notices)


def forget_modules(folder):
    """A command imports specs in this process, and a user's next command starts a new one."""
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(folder)):
            del sys.modules[name]


@dataclass
class Project:
    root: Path
    compile = "c++ -shared -fPIC -o kernels/twice.so kernels/twice.cpp"

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text, encoding="utf-8")

    def append(self, path, text):
        self.write(path, (self.root / path).read_text(encoding="utf-8") + text)

    def configure(self, entry="", *, top="", paths='["kernels/twice.*"]'):
        self.write("opcheck.toml", CONFIG.format(top=top, entry=entry, paths=paths))

    def kernel(self, *body, path="kernels/twice.py"):
        self.write(path, "def twice(x):\n" + "".join(f"    {line}\n" for line in body))

    def replace(self, path, old, new):
        text = (self.root / path).read_text(encoding="utf-8")
        assert old in text
        self.write(path, text.replace(old, new))

    def cpp_kernel(self, factor, library="twice.so"):
        self.write("kernels/twice.cpp", CPP.format(factor=factor))
        self.write("kernels/twice.py", WRAPPER.format(library=library))

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-qm", "Change")

    def make_base(self):
        """All so far is on main, and what follows is the change."""
        self.commit()
        self.git("branch", "--force", "main")

    def invoke(self, *arguments, **options):
        try:
            return CliRunner().invoke(main, arguments, catch_exceptions=False, **options)
        finally:
            forget_modules(self.root)

    def gate(self, *arguments, base="main", commit=True, **options):
        if commit:
            self.commit()
        words = ("gate", "--base", base, "--jobs", "1", "--format", "json", *arguments)
        done = self.invoke(*words, **options)
        result = read(done.stdout.encode()) if done.stdout else None
        return Outcome(done.exit_code, done.stderr, result)


@pytest.fixture
def project(tmp_path, monkeypatch, no_torch):
    for name in [
        name for name in os.environ if name.startswith(("GIT_", "GITHUB_", "PRE_COMMIT_"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.org")
    monkeypatch.setattr(sys, "path", list(sys.path))  # Loading a spec adds its folder.
    made = Project(tmp_path / "a project")
    made.write(".gitignore", "*.so\n/out/\n")
    made.write("spec.py", SPEC)
    made.kernel("return x + x")
    made.configure()
    made.git("init", "-q", "--initial-branch", "work")
    made.make_base()
    monkeypatch.chdir(made.root)
    yield made
    forget_modules(tmp_path)
