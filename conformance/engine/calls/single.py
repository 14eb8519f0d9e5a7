"""One call of a kernel, with its backward pass if the check has one."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcheck.conformance import backends, toolchains
from opcheck.conformance.backends import gpu, settings
from opcheck.conformance.backends.base import Backend, Pullback, as_tuple
from opcheck.conformance.backends.gpu import Delay
from opcheck.conformance.backends.quoting import Function
from opcheck.conformance.engine.calls import intent, reading
from opcheck.conformance.engine.calls.memory import Memory
from opcheck.conformance.engine.random import seeding
from opcheck.conformance.model import (
    Argument,
    BadResult,
    Call,
    Fault,
    Layout,
    Notice,
    Outcome,
    Output,
    Problem,
    Skip,
    message_of,
)
from opcheck.conformance.model.arrays.sparse import Value
from opcheck.conformance.model.deadline import Overdue
from opcheck.conformance.toolchains import fallback
from opcheck.conformance.workers import design_file, server
from opcheck.conformance.workers.implementation import Impl

_NO_BACKWARD = Skip("unsupported", "it has no backward pass", declined=True)
_COPIES_THE_GAPS = Skip(
    "unavailable", "it allocates the whole span of a view with offsets past 2³¹"
)
# What a framework says where it has left a derivative out on purpose.
_NO_DERIVATIVE = re.compile(r"derivative.* (not implemented|depends on|is only)|not differentiable")
_IN_BACKWARD, _IN_NEXT_CALL = " in the backward pass", " in the next call"


@dataclass(frozen=True)
class Kernel:
    """The function under test, with the backend whose arrays it takes. Variations set the rest."""

    backend: Backend
    function: Function
    wrap: Callable[[Function, Memory], Function] | None = None
    """Changes how the function is called."""
    arrange: Callable[[list[Any]], None] | None = None
    """Changes the list of its arrays."""
    before: Delay | None = None
    """Is given the arrays of each pass as it begins."""
    meanwhile: Callable[[], object] | None = None
    """Runs after each pass."""
    cotangent_layout: Layout = "contiguous"
    may_detach: bool = False
    """Whether an output need not depend on the arguments that are differentiated."""
    is_watched: bool = False
    """Whether shared memory and changed settings are looked for. A framework has its own rules."""

    def call(self, call: Call) -> Outcome:
        if call.seed is not None:
            with seeding.seeded(call) as seeded:
                return self.call(seeded)
        memory = Memory(self.backend, call)
        try:
            arrays = memory.inputs()
            if self.arrange:
                self.arrange(arrays)
        except Exception as error:
            return _unbuilt(self.backend, call, error)
        try:
            outcome = _Passes(self, call, memory).forward(arrays)
        except BaseException as error:  # sys.exit in a kernel is its fault, and not our cue.
            outcome = self.explain(call, error)
        if outcome.device_fault:
            return outcome
        return replace(outcome, problems=(*outcome.problems, *memory.damage()))

    def explain(self, call: Call, error: BaseException, *, in_backward: bool = False) -> Outcome:
        if isinstance(error, Overdue) or (
            type(error) is KeyboardInterrupt and not server.is_worker
        ):
            raise error
        if isinstance(error, BadResult):
            return Outcome(problems=(Problem(Fault("output-count"), f"the output is {error}"),))
        backend, text = self.backend, self.backend.explain(error)
        if gpu.is_out_of_memory(text) and call.case.is_far_apart and call.cell.device == "cpu":
            return Outcome(skip=_COPIES_THE_GAPS)
        # On the CPU an operator that asks for too much is at fault. A GPU is small, and shared.
        if gpu.is_out_of_memory(text) and (call.cell.device != "cpu" or call.case.may_refuse):
            return Outcome(skip=reading.OUT_OF_MEMORY)
        if re.search(backend.gpu.absence_errors, text):
            return Outcome(skip=Skip("unavailable", f"it needs a GPU ({text})"))
        if call.cell.device != "cpu" and backend.gpu.has_failed():
            return reading.device_fault(text)
        if isinstance(error, SystemExit | KeyboardInterrupt):
            return Outcome(problems=(Problem(Fault("exit"), f"raised {text}"),))
        given = call.impl.as_given() if isinstance(call.impl, Impl) else None
        if backend.is_missing_feature(error) and (not in_backward or intent.is_stub(error, given)):
            declined = call.impl is not None or isinstance(error, NotImplementedError)
            return Outcome(skip=Skip("unsupported", text, declined=declined))
        is_optional = call.cell.has_backward and not call.needs_backward
        if is_optional and re.search(backend.no_backward_errors, message_of(error)):
            return Outcome(skip=_NO_BACKWARD)
        if in_backward and call.case.form and call.impl is None and _NO_DERIVATIVE.search(text):
            return Outcome(skip=Skip("unsupported", reading.without_numbers(text)))
        is_empty = any(map(Argument.is_emptied, call.roles, call.case.arrays))
        is_valid = call.cell.check != "invalid"
        if call.cell.mode == "eager" and is_valid:
            reason = reading.without_numbers(text)
            declined = _declines(call, error, given, in_backward=in_backward)
            if is_empty and call.is_against_formula and call.case.may_refuse:
                notice = Notice(f"it raises {type(error).__name__} on an empty input")
                return Outcome(skip=Skip("unsupported", reason, declined), notices=(notice,))
            if declined:
                return Outcome(skip=Skip("unsupported", reason, declined))
            if call.case.may_refuse and not in_backward and toolchains.is_of_tracing(error):
                with toolchains.never_compiling():
                    skip = self.call(call).skip
                if skip is not None and skip.declined and skip != _NO_BACKWARD:
                    return Outcome(skip=skip)
        if call.cell.mode == "static":
            # A tracer wraps exceptions in its own. Where the function raises by itself, say that.
            again = self.call(replace(call, cell=replace(call.cell, mode="eager")))
            if again.raised or again.skip or again.device_fault:
                return replace(again, problems=again.problems * again.device_fault)
            if call.case.form and call.impl is None and re.search(backend.static_refusals, text):
                return Outcome(skip=Skip("unsupported", text))
        fault, line = reading.quoting("exception", text), design_file.raising_line(error)
        raised = Problem(fault, text, line=line)
        # A spec may let other kernels refuse an empty input, but a framework's users will give one.
        is_held = call.impl is None and is_empty and call.cell.mode == "eager" and is_valid
        return Outcome(raised=raised, problems=(raised,) * (is_held and call.case.may_raise))


def _declines(call: Call, error: BaseException, given: Any, *, in_backward: bool) -> bool:
    """Whether an exception of an eager call is the function's way not to take the case."""
    if not call.is_against_formula:
        if call.case.may_refuse or call.contract.may_raise:
            return True
        is_launcher = given is not None and toolchains.may_assert(call, error)
        return is_launcher and not in_backward and intent.is_deliberate(error, given)
    if not call.case.may_refuse:
        return False
    if call.contract.may_raise or (call.absent and not intent.takes_none(given)):
        return True
    # A wrapper that takes any keyword hides that the kernel within lacks one of the formula's.
    lacks = (f"unexpected keyword argument '{name}'" in str(error) for name in call.case.params)
    if isinstance(error, TypeError) and any(lacks):
        return True
    return not in_backward and intent.is_deliberate(error, given)


def _unbuilt(backend: Backend, call: Call, error: Exception) -> Outcome:
    text = backend.explain(error)
    reason = f"the input cannot be built: {text}"
    if call.case.is_far_apart or gpu.is_out_of_memory(text):
        return Outcome(skip=Skip("unavailable", reason))
    # The function never saw it, so this is no refusal of an invalid input.
    if call.cell.check == "invalid" or backend.is_missing_feature(error):
        return Outcome(skip=Skip("unsupported", reason))
    return Outcome(problems=(Problem(reading.quoting("bad-input", text), reason),))


def cotangents_of(call: Call, outputs: tuple[Value, ...]) -> tuple[Any, ...]:
    drawn = call.cotangents[: len(call.outputs)] if call.cell.check == "grad2" else call.cotangents
    if call.loss is None:
        return drawn
    with np.errstate(all="ignore"):
        return tuple(call.loss.load()(drawn, outputs))


class _Passes:
    def __init__(self, kernel: Kernel, call: Call, memory: Memory) -> None:
        self._kernel, self._backend, self._call, self._memory = kernel, kernel.backend, call, memory
        self._before, self._meanwhile = kernel.before, kernel.meanwhile
        self._device = call.cell.device
        self._problems: list[Problem] = []
        self._notices: list[Notice] = []
        self._results: dict[str, tuple[Any, Value]] = {}
        """What the kernel has returned so far, as it was then."""

    @contextmanager
    def _keeping_state(self) -> Iterator[None]:
        state = self._backend.global_state if self._kernel.is_watched else {}
        before, count = settings.read(state), len(sys.modules)
        try:
            yield
        finally:
            changes = settings.restore(state, before)
        # A module may set a flag as it is first imported. If the kernel does, the next call tells.
        is_import = changes and not all(map(intent.is_library, list(sys.modules)[count:]))
        for name, how in changes.items():
            if is_import:
                text = f"a call that imported a module changed {name} {how}, and opcheck undid that"
                self._notices.append(Notice(text))
            else:
                message = f"it changed {name} {how}, and left it so for the code that runs next"
                self._problems.append(Problem(Fault("global-state", name), message))

    @contextmanager
    def _pass(self, arrays: Sequence[Any]) -> Iterator[None]:
        with self._memory.poisoning(), self._keeping_state():
            if self._before is not None:
                self._before(arrays)
            yield
            # Now, since looking at the guard zones would raise it as if the kernel had.
            if self._device != "cpu" and (text := self._backend.gpu.failed_launch()):
                self._problems.append(reading.failed_launch(text))

    def forward(self, arrays: Sequence[Any]) -> Outcome:
        backend, call, function = self._backend, self._call, self._kernel.function
        function = self._kernel.wrap(function, self._memory) if self._kernel.wrap else function
        with self._pass(arrays):
            if call.cell.has_backward:
                result, pullback = backend.vjp(function, arrays, call)
            else:
                result = backend.bind(function, call)(*arrays)
        if call.cell.check == "invalid":
            for output in as_tuple(result):
                self._memory.snapshot(output)  # An asynchronous error surfaces on reading.
            return Outcome(outputs=())
        count = len(call.outputs)
        returned = (result,) if count == 1 else as_tuple(result)
        if len(returned) != count:
            message = f"returned {type(result).__name__}, where {count} arrays are expected"
            return Outcome(problems=(Problem(Fault("output-count"), message),))
        outputs = self._read(returned, reading.output_names(call), call.outputs)
        if outputs is not None and self._kernel.is_watched and self._may_compare_memory:
            named = zip(reading.output_names(call), returned, strict=True)
            fresh = list(named)[: count - sum(role.written for role in call.roles)]
            self._problems += self._memory.aliases(arrays, dict(fresh))
        outcome = Outcome()
        if outputs is not None and call.cell.has_backward:
            try:
                outcome = self._backward(returned, outputs, pullback)
            except BaseException as error:  # The outputs are judged whatever becomes of it.
                outcome = self._kernel.explain(call, error, in_backward=True)
        problems, notices = (*self._problems, *outcome.problems), (*self._notices, *outcome.notices)
        return replace(outcome, outputs=outputs, problems=problems, notices=notices)

    @property
    def _may_compare_memory(self) -> bool:
        """A formula or torch's operator tells what may be shared. `out` is the caller's choice."""
        call = self._call
        has_model = not call.case.form and (call.is_against_formula or call.backend == "torch")
        return has_model and not call.is_sparse and self._kernel.wrap is None

    def _backward(
        self, returned: Sequence[Any], outputs: tuple[Value, ...], pullback: Pullback
    ) -> Outcome:
        backend, call = self._backend, self._call
        cotangents = cotangents_of(call, outputs)
        directions = call.cotangents[len(call.outputs) :] if call.cell.check == "grad2" else ()
        if self._kernel.may_detach:
            pairs = zip(cotangents, returned, strict=True)
            cotangents = tuple(c if backend.is_recorded(y) else None for c, y in pairs)
        seeded = [
            array
            for array, value, cotangent in zip(returned, outputs, cotangents, strict=True)
            if cotangent is not None and value.size
        ]
        if seeded and not call.needs_backward and not any(map(backend.is_recorded, seeded)):
            return Outcome(skip=_NO_BACKWARD)
        if any(problem.fault.kind == "shape" for problem in self._problems):
            return Outcome()
        if call.contract.may_change_dtype or any(p.fault.kind == "dtype" for p in self._problems):
            dtypes = [backend.to_value(array, self._device).dtype for array in returned]
            typed = zip(cotangents, dtypes, strict=True)
            cotangents = tuple(c if c is None else c.astype(dtype) for c, dtype in typed)
        for _ in range(call.backward_passes):
            seeds = self._memory.cotangents(cotangents, self._kernel.cotangent_layout)
            with self._pass(seeds), fallback.in_backward(call, seeds):
                pulled = pullback([*seeds, *directions])
        self._require_survival(_IN_BACKWARD)
        forms = [Output(x.shape, x.dtype.name) for x in call.of_differentiated(call.case.arrays)]
        gradients = self._read(pulled, reading.gradient_names(call), forms)
        translate = backends.load(call.backend).gradient_conventions.get(call.op)
        if gradients is not None and translate is not None:
            gradients = tuple(translate(call, gradient) for gradient in gradients)
        return Outcome(gradients=gradients)

    def _read(
        self, arrays: Sequence[Any], names: Sequence[str], forms: Sequence[Output]
    ) -> tuple[Value, ...] | None:
        values, problems = reading.read(self._backend, self._call, arrays, names, forms)
        self._problems += problems
        if values is not None and not problems and self._call.poison is not None:
            self._results |= dict(zip(names, zip(arrays, values, strict=True), strict=True))
        if self._meanwhile is not None:
            with suppress(Exception):
                self._meanwhile()
            self._require_survival(_IN_NEXT_CALL)
        return values

    def _require_survival(self, when: str) -> None:
        for name, (array, before) in list(self._results.items()):
            if self._memory.differs(array, before):
                del self._results[name]
                message = f"the {name} that it had returned was changed{when}"
                fault = Fault("overwritten", name, when)
                self._problems.append(Problem(fault, message))
