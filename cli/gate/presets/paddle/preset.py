"""From a change in a Paddle checkout to the operators that are checked, and those that are not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from opcheck.cli.gate.patterns import is_compiled
from opcheck.cli.gate.presets.paddle.audit import Audit, device_of
from opcheck.cli.gate.presets.paddle.declarations import Declarations, is_gradient
from opcheck.cli.gate.presets.paddle.kernels import KernelSources, named_kernel
from opcheck.cli.gate.presets.paddle.python_api import Name, PythonApi, operator_name
from opcheck.cli.gate.presets.paddle.tree import Tree
from opcheck.cli.gate.review import Found, Review, some
from opcheck.cli.gate.selection.affected import AffectedKernel, baseline_differs, respecified
from opcheck.cli.gate.settings import Kernel
from opcheck.cli.output import InputError
from opcheck.conformance.backends import paddle_functions
from opcheck.conformance.model import UsageError
from opcheck.reports.blocks import plural
from opcheck.reports.gate_result import Step

_TITLE = "Paddle's operators"
_DEVICES = {"CPU": "cpu", "GPU": "cuda", "ALL_BACKEND": None}


@dataclass
class _Changed:
    """One of Paddle's operators, under Paddle's name."""

    files: set[str] = field(default_factory=set)
    kernels: set[tuple[str, str]] = field(default_factory=set)
    """The registered kernels that the change reaches, each with its device."""


def _squashed(name: str) -> str:
    """Paddle's logsigmoid is torch's log_sigmoid."""
    return name.replace("_", "").lower()


class Preset:
    def __init__(self, review: Review, entry: Kernel, found: Found) -> None:
        self._review, self._entry, self._found = review, entry, found
        self._tree = tree = Tree(review)
        self._cpp, self._yaml, self._python = (
            KernelSources(tree),
            Declarations(tree),
            PythonApi(tree),
        )
        self._audit = Audit(tree)
        self._changed: dict[str, _Changed] = defaultdict(_Changed)
        self._unplaced: list[str] = []
        """Files whose code changed, and that lead to no operator."""
        self._checked_as: dict[str, set[str]] = defaultdict(set)

    def affected(self, due: Sequence[AffectedKernel]) -> list[AffectedKernel]:
        """Those that are due, and one for each further operator that the change reaches."""
        step = Step(kind="preset", title=_TITLE, status="skip", summary="none changed")
        mapped = [*self._cpp.changed, *self._yaml.changed_files, *self._python.changed_files]
        others = [
            path
            for path in self._tree.changed
            if path.startswith(("paddle/", "python/paddle/")) and path not in mapped
            if path.endswith(".py") or is_compiled(path)
        ]
        try:
            if not any(p.startswith(("paddle/phi/", "python/paddle/")) for p in self._tree.present):
                raise InputError(
                    "there is no paddle/phi and no python/paddle beside the settings. "
                    "Put them at the top of the Paddle checkout"
                )
            self._map_kernels()
            self._map_declarations()
            self._map_functions()
            more = list(self._entries())
            self._audit_new_operators()
        except (InputError, UsageError) as error:
            self._changed.clear()
            self._found.steps.append(replace(step, status="error", summary=str(error)))
            return list(due)
        self._found.findings += self._audit.findings
        self._found.loosenings += self._audit.loosenings
        if mapped or others:
            names = sorted(self._changed)
            summary = f"the change reaches {plural(len(names), 'operator')}: {some(names, 8)}"
            summary = summary if names else "the change reaches no operator"
            self._unplaced += others
            step = replace(step, status="pass", summary=summary, lines=tuple(self._audit.remarks))
        self._found.steps.append(step)
        titles = {item.kernel.title for item in more}
        kept = [item for item in due if item.kernel.title not in titles]
        return [*kept, *(_joined(item, due) for item in more)]

    def _map_kernels(self) -> None:
        audited = set()
        for path in self._cpp.changed:
            for file, one in self._cpp.reach(path, across_units=False).registrations:
                for name in self._yaml.operators_of(one.kernel, file):
                    self._changed[name].kernels.add((one.kernel, device_of(one)))
                audited |= {one.kernel} if file == path else set()
            reach = self._cpp.reach(path, across_units=True)
            operators = {
                name
                for file, one in reach.registrations
                for name in self._yaml.operators_of(one.kernel, file)
            }
            if "/infermeta/" in path:
                declared = self._yaml.head
                operators |= {
                    d.operator for d in declared if reach.names & {*d.listed("infer_meta.func")}
                }
            if stem := named_kernel(path):
                by_name = self._yaml.operators_of(stem, path)
                # activation_kernel.cc is named after no operator.
                operators |= {name for name in by_name if self._is_operator(name)}
            for name in operators:
                self._changed[name].files.add(path)
            if reach.is_code and not operators:
                self._unplaced.append(path)
        for kernel in sorted(audited):
            self._audit.dtypes(kernel, *self._cpp.registered(kernel))

    def _is_operator(self, name: str) -> bool:
        declared = any(one.operator == name for one in self._yaml.head)
        return declared or any(_squashed(name) in own for own in self._own_names.values())

    def _map_declarations(self) -> None:
        for one in self._yaml.changed:
            self._changed[one.operator].files.add(one.path)

    def _map_functions(self) -> None:
        for function in self._python.changed_functions():
            self._changed[operator_name(function)].files.add(self._python.paths[function[0]])

    @cached_property
    def _functions(self) -> dict[str, list[str]]:
        """For each operator with a spec, Paddle's functions that stand for it."""
        from opcheck.conformance.operators import is_built_in

        offered = dict(paddle_functions())
        for name, spec in self._review.specs.items():
            # The catalogue has torch's signatures, which Paddle's function need not take.
            if name not in offered and not is_built_in(spec):
                offered[name] = list(filter(None, [self._python.public_name(name)]))
        return {op: names for op, names in offered.items() if names and op in self._review.specs}

    @cached_property
    def _own_names(self) -> dict[str, set[str]]:
        """The names that Paddle has for each, squashed."""
        own = {}
        for op, functions in self._functions.items():
            names = {op}
            if len(set(functions)) == 1:  # Of several, some only adapt the arguments.
                module, _, name = functions[0].rpartition(".")
                direct = self._python.calls(functions, deep=False).operators
                names |= {operator_name((module, name)), *(direct if len(direct) == 1 else ())}
            own[op] = set(map(_squashed, names))
        return own

    def _entries(self) -> Iterator[AffectedKernel]:
        review = self._review
        touched = self._changed or self._python.changed
        rules = review.head.specs != review.base.specs or any(review.accepted)
        if not (touched or rules or review.needs_of_specs.among(review.change.files)):
            return
        new_specs = respecified(review, set(self._functions))
        for op, functions in self._functions.items():
            own, used, files = self._causes(op, functions) if touched else ([], [], set())
            kernel, before = self._entry_of(op, functions[0], files)
            reasons = {
                f"{some(sorted(files))} changed": own,
                f"it uses {some(used)}, which changed": used and not own,
                "its spec changed": op in new_specs,
                "its entries in the baseline changed": baseline_differs(review, kernel),
            }
            for name in own:
                self._checked_as[name].add(op)
            if whys := [why for why in reasons if reasons[why]]:
                is_new = bool(own) and self._new.keys() >= set(own)
                changed = sorted(map(self._tree.rooted, files))
                yield AffectedKernel(
                    kernel, None if is_new else before, changed, whys, respecified=op in new_specs
                )

    def _causes(self, op: str, functions: list[str]) -> tuple[list[str], list[str], set[str]]:
        """The changed operators that it is, what else changed that it calls, and their files."""
        own = [name for name in self._changed if _squashed(name) in self._own_names[op]]
        calls = self._python.calls(functions)
        helpers: set[Name] = calls.names & self._python.changed
        called = [
            name
            for name in calls.operators & self._changed.keys()
            if not all(path.endswith(".py") for path in self._changed[name].files)
        ]
        files = {path for name in (*own, *called) for path in self._changed[name].files}
        files |= {self._python.paths[module] for module, _ in helpers}
        return own, sorted({*called, *(name for _, name in helpers)}), files

    def _entry_of(self, op: str, function: str, files: set[str]) -> tuple[Kernel, Kernel | None]:
        """At the head and at the base. An entry of its own in the settings wins."""
        review = self._review
        for before, kernel in review.pairs:
            if kernel and (kernel.op, kernel.backend, kernel.impl) == (op, "paddle", None):
                return kernel, before

        def made(preset: Kernel) -> Kernel:
            listed, dtypes = dict(preset.listed), review.specs[op].dtypes
            if kept := tuple(name for name in listed.pop("dtypes", ()) if name in dtypes):
                listed["dtypes"] = kept
            impl = None if op in paddle_functions() else function.replace(".", ":", 1)
            paths = tuple(sorted(map(self._tree.rooted, files)))
            return replace(preset, op=op, impl=impl, paths=paths, listed=listed, is_mapped=True)

        return made(self._entry), made(review.base.preset or self._entry)

    @cached_property
    def _new(self) -> dict[str, tuple[str, int]]:
        """Each new operator, with where it is declared."""
        had = {one.operator for one in self._yaml.base} if self._changed else set()
        new = {
            operator_name(function): (self._python.paths[function[0]], line)
            for function, line in self._python.new_functions()
            if not function[1].endswith("_")
        }
        new |= {d.operator: (d.path, d.line) for d in reversed(self._yaml.changed) if d.is_forward}
        return {name: place for name, place in new.items() if name not in had}

    def _audit_new_operators(self) -> None:
        for name, (path, line) in sorted(self._new.items()):
            has_spec = name in self._checked_as or name in self._review.specs
            self._audit.new_operator(name, path, line, has_spec=has_spec)
            for one in self._yaml.changed:
                if one.is_forward and (one.path, one.line) == (path, line):
                    self._audit.backward(one, self._yaml.head)

    def conclude(self) -> None:
        """Once the kernels have run: says what changed and did not run."""
        found = self._found
        ran: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for result in (r for report in found.reports for r in report.results if r.measured):
            if result.backend == "paddle":
                ran[result.op].add((result.device, result.check))
        unknown = []
        for name, changed in sorted(self._changed.items()):
            ops = self._checked_as.get(name) or {name} & ran.keys()
            cells = {cell for op in ops for cell in ran[op]}
            idle = [
                f"{device} kernel {kernel}"
                for kernel, device in sorted(changed.kernels)
                if not _has_run(kernel, device, cells)
            ]
            if not ops:
                unknown.append(name)
            elif cells and idle:  # With no cell at all, its step has failed and says why.
                found.unchecked.append(name)
                found.notices.append(f"Nothing here ran the changed {some(idle, 6)}.")
        found.unchecked += unknown
        if unknown:
            found.notices.append(
                f"Nothing checks {some(unknown, 20)}, which changed. An operator needs a spec in "
                "`specs`, or a [[kernels]] entry."
            )
        found.unchecked += self._unplaced
        if self._unplaced:
            found.notices.append(
                f"No operator was found for the change to {some(self._unplaced, 10)}, so nothing "
                "checks it."
            )


def _has_run(kernel: str, device: str, cells: set[tuple[str, str]]) -> bool:
    """No backend runs on an XPU, or through oneDNN."""
    check = "grad" if is_gradient(kernel) else "forward"
    if "_double_grad" in kernel or "_triple_grad" in kernel:
        check = "grad2" if "_double_grad" in kernel else "third derivatives"
    wanted = _DEVICES.get(device, device)
    return any(check == done and wanted in (None, on) for on, done in cells)


def _joined(item: AffectedKernel, due: Sequence[AffectedKernel]) -> AffectedKernel:
    """With what its own entry was due for."""
    for other in due:
        if other.kernel.title == item.kernel.title:
            return replace(
                other,
                changed=sorted({*other.changed, *item.changed}),
                reasons=list(dict.fromkeys([*other.reasons, *item.reasons])),
            )
    return item
