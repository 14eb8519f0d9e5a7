"""Runs a formula as torch does, and beside each tensor keeps its exact value and its error."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from opcheck.conformance.bounds.contracts import least_kept
from opcheck.conformance.bounds.rounding.codes import rules as code_rules
from opcheck.conformance.bounds.rounding.codes import steps as code_steps
from opcheck.conformance.bounds.rounding.codes import views
from opcheck.conformance.bounds.rounding.codes.scales import Scales
from opcheck.conformance.bounds.rounding.escapes import Escapes
from opcheck.conformance.bounds.rounding.kinds import IMPLICIT, TAKING_MASKS, kind_of
from opcheck.conformance.bounds.rounding.mirrors import Mirrors, as_parts, is_wrapper
from opcheck.conformance.bounds.rounding.plain import plain_steps
from opcheck.conformance.bounds.rounding.rules import (
    COMPOSITES,
    RULES,
    pointwise,
    rivals,
    scans,
    sums,
)
from opcheck.conformance.bounds.rounding.rules.estimate import (
    Estimate,
    NoBound,
    Notes,
    Rule,
    Step,
    as_list,
    exact_dtype,
)
from opcheck.conformance.bounds.rounding.rules.movement import MAKING, MOVING
from opcheck.conformance.bounds.rounding.rules.order import RANKING
from opcheck.conformance.bounds.rounding.sampled import unruled
from opcheck.conformance.bounds.rounding.sampled.noise import Noise
from opcheck.conformance.bounds.rounding.sampled.sampling import Sampler
from opcheck.conformance.bounds.rounding.tensor_cores import Origins
from opcheck.conformance.bounds.rounding.variances import accumulator, unit
from opcheck.conformance.model import (
    FLOATS,
    INTEGERS,
    Contract,
    Dtype,
    Undecided,
    has_arithmetic,
    is_inexact,
)
from opcheck.conformance.model.arrays.tensors import computable, dtype_name, tensors_in

_KEY, _HEEDING = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
_KEEPING = ("_to_copy", "clone", "clamp", "clamp_min", "clamp_max")  # They use no entry twice.
_NOT_ROUNDING = frozenset([*MOVING.split(), *MAKING.split(), *_KEEPING, "where", "neg", "abs"])
_FOR_COMPLEX_TOO = ("copy", "fill", "zero", "masked_fill", "_efficientzerotensor")


class Shadow(TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self,
        contract: Contract,
        sampler: Sampler | None = None,
        escapes: Escapes | None = None,
        scales: Scales | None = None,
    ) -> None:
        """`scales` is given for a formula that quantises."""
        super().__init__()
        self.scales = scales
        self._views = views.Views()
        self.contract, self.sampler, self.escapes = contract, sampler, escapes or Escapes()
        self.backward, self.steps, self.narrowest = False, 0, "float64"
        self.depth = 0
        """The most of those steps that lead to any one result."""
        self._depths: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._mirrors, self._origins = Mirrors(), Origins()
        self._expanding: list[Any] = []
        self.notes = Notes()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first call would import it, which takes seconds.

    @contextmanager
    def running(self, *, backward: bool) -> Iterator[None]:
        self.backward = backward
        with plain_steps(), _IntoPython(self), self:
            yield

    def reseed(self, seed: int) -> None:
        if self.sampler:
            self.sampler.noise = Noise(seed)

    def disturb(self, tensor: Tensor, dtype: str, underflow: float = 0.0) -> None:
        """Declare an input, which a kernel may take to be off by one step of its accumulator.

        An entry below float32's least normal number is off by `underflow` too.
        """
        if not has_arithmetic(dtype_name(tensor)):
            return
        self._meet(tensor)
        value = as_parts(tensor.detach().to(exact_dtype(tensor.dtype), copy=True))
        square, relative = (value * value).nan_to_num_(0, 0), unit(accumulator(dtype)) ** 2
        estimate = Estimate(value, square * relative, relative, is_complex=tensor.is_complex())
        if tiny := least_kept(self.contract, dtype_name(tensor)):
            more = square * (value.abs() < tiny)
            estimate = replace(estimate, variance=estimate.variances + more, relative=None)
        if underflow:
            more = (
                (value != 0)
                * (value.abs() < Dtype.of("float32").tiny)
                * value.new_tensor(underflow) ** 2
            )
            estimate = replace(estimate, variance=estimate.variances + more, relative=None)
        if self.sampler:
            estimate = self.sampler.disturbed(estimate, tensor.dtype)
        self._mirrors.write(tensor, estimate, fresh=True)

    def doubt(self, tensor: Tensor, variance: Tensor) -> None:
        """Declare a constant that a kernel may have otherwise, such as a random draw."""
        estimate = Estimate(tensor.to(torch.float64, copy=True), variance)
        if self.sampler:
            estimate = self.sampler.disturbed(estimate, tensor.dtype)
        self._mirrors.write(tensor, estimate, fresh=True)

    def trust(self, flags: Tensor, where: Tensor) -> None:
        """Declare that rounding cannot change these flags."""
        x = self.read(flags)
        variance = x.variances.masked_fill(where, 0)
        runs = None if x.runs is None else x.runs.where(~where, x.value)
        trusted = Estimate(x.value, variance if variance.any() else None, runs=runs)
        self._mirrors.write(flags, trusted, fresh=True)

    def read(self, tensor: Tensor) -> Estimate:
        return self._mirrors.read(tensor)

    def write(self, tensor: Tensor, estimate: Estimate, *, is_site: bool) -> None:
        """For a new tensor. `is_site` says that its step rounds to a few candidates."""
        if self.scales and not self.backward:
            estimate = self.scales.decided(estimate) if is_site else self.scales.stored(estimate)
        if tensor.numel():  # Some buffers for the backward pass are filled in float64 alone.
            self._meet(tensor)
            self._mirrors.write(tensor, estimate, fresh=True)
            if not is_inexact(dtype_name(tensor)) and (is_site or estimate.variance is not None):
                # So that torch's run takes the same turns as the exact one.
                tensor.copy_(self.read(tensor).value)

    def _meet(self, tensor: Tensor) -> None:
        if is_inexact(name := dtype_name(tensor)) and name != self.narrowest:
            dtypes = Dtype.of(name).part, self.narrowest
            self.narrowest = min(dtypes, key=lambda dtype: Dtype.of(dtype).precision)

    def settle(self, tensor: Tensor) -> None:
        """Makes integers or flags certain, before they decide a shape or a branch."""
        if not self.backward and not self._mirrors.is_exact(tensor):
            value = self.escapes.settled(self.read(tensor)).clone()
            if all(tensor.stride()) or tensor.numel() < 2:
                self._mirrors.write(tensor, Estimate(value), fresh=False)
                tensor.data.copy_(value)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(map(is_wrapper, types)):  # It will come back as steps on the tensors within.
            return NotImplemented
        kwargs, kind = kwargs or {}, kind_of(op)
        if kind == "random":
            raise NoBound(f"it calls {op}, but draws nothing in the forward pass on its example")
        if kind in ("prim", "implicit"):
            with self:
                run = (
                    op.impl_aten if kind == "prim" else lambda *a, **k: op._op_dk(IMPLICIT, *a, **k)
                )
                return run(*args, **kwargs)
        if kind == "view":
            result = op(*args, **kwargs)
            if not isinstance(result, Tensor) or views.holds_alike(result, args[0]):
                return result
        elif kind == "empty":  # It gets its mirror when first read: torch may fill it unseen.
            result = op(*args, **kwargs)
            result.untyped_storage().fill_(0)
            return result
        if self.scales is None:
            return self._stepped(op, args, kwargs)
        first = len(self.scales.sites)
        result = self._stepped(op, args, kwargs)
        self.scales.mark(op, tensors_in((args, kwargs)), tensors_in(result), first)
        return result

    def _stepped(self, op: Any, args: Any, kwargs: Any) -> Any:
        if (kind := kind_of(op)) == "view":
            return self._views.of(self, args[0], op(*args, **kwargs).dtype)
        if op is torch.ops.aten._int_mm.default:  # On the CPU it is wrong for some strides.
            with self:
                return torch.mm(args[0].int(), args[1].int())
        if code_steps.meets_narrow(args, kwargs):
            return code_steps.on_narrow(self, op, args, kwargs)
        if self.scales and (total := code_steps.as_short_sum(self, op, args, kwargs)) is not None:
            return total
        if kind == "scalar":
            x = self.read(args[0])
            is_users = x.value.is_floating_point() and not (self.backward or self._expanding)
            return x.as_argument(self.escapes.settled(x) if is_users else x.value).item()
        before = self.steps
        result = (
            self._mutate(op, args, kwargs) if kind == "mutates" else self._compute(op, args, kwargs)
        )
        if self.narrowest not in ("float32", "float64"):
            self._origins.mark(tensors_in((args, kwargs)), tensors_in(result))
        if not (self.backward or self._expanding or self.sampler):
            self._deepen((args, kwargs), result, self.steps - before)
        return result

    def _deepen(self, given: Any, result: Any, steps: int) -> None:
        operands, made = (
            [x.untyped_storage() for x in tensors_in(some)] for some in (given, result)
        )
        depth = steps + max((self._depths.get(x, 0) for x in operands), default=0)
        self._depths.update(dict.fromkeys(made, depth))
        self.depth = max(self.depth, depth)

    def _compute(self, op: Any, args: Any, kwargs: Any) -> Any:
        if kind_of(op) == "shapes":
            args = self._with_certain_shape(op, args)
        result = op(*args, **kwargs)
        outputs = [x if isinstance(x, Tensor) else None for x in as_list(result)]
        if any(output is not None for output in outputs):
            found = self._estimates(op, args, kwargs, outputs)
            self._record(op, outputs, found, self.scales is not None and _rounds(op, args, result))
        return result

    def _with_certain_shape(self, op: Any, args: Any) -> Any:
        name = op.overloadpacket.__name__
        if name == "nonzero" and args[0].dtype != torch.bool:
            with self:
                args = (args[0] != 0,)
        for tensor in tree_leaves(args[1:2] if name in TAKING_MASKS else args):
            is_discrete = isinstance(tensor, Tensor) and not is_inexact(dtype_name(tensor))
            if is_discrete and (tensor.dtype == torch.bool or name not in TAKING_MASKS):
                self.settle(tensor)
        return args

    def _record(
        self, op: Any, outputs: Sequence[Any], found: Sequence[Estimate | None], is_site: bool
    ) -> None:
        for output, estimate in zip(outputs, found, strict=True):
            if output is None or estimate is None or output._is_zerotensor():
                continue
            if not _fits(estimate, output) and kind_of(op) == "shapes":
                raise Undecided(f"rounding decides the shape of the result of {op}")
            self.write(output, estimate, is_site=is_site)

    def _mutate(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Estimate the functional twin first, while the operands are as they were."""
        name = op.overloadpacket.__name__
        outs = [a.name for a in op._schema.arguments if a.is_out]
        targets = [kwargs[out] for out in outs] or as_list(args[0])
        plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
        twin = getattr(torch.ops.aten, plain, None)
        if twin is None or not (name.endswith("_") or outs):
            raise NoBound(f"opcheck cannot follow {op}")
        with self:
            results = as_list(twin(*args, **{k: v for k, v in kwargs.items() if k not in outs}))
            results = [new.to(x.dtype) for new, x in zip(results, targets, strict=True)]
        result = op(*args, **kwargs)
        for target, new in zip(targets, results, strict=True):
            if target.numel():
                self._mirrors.write(target, _copied(self.read(new)), fresh=False)
                if not is_inexact(dtype_name(target)):
                    target.copy_(self.read(target).value)
                self._views.write_through(self, target)
        return result

    def _estimates(
        self, op: Any, args: Any, kwargs: Any, outputs: Sequence[Any]
    ) -> Sequence[Estimate | None]:
        name = op.overloadpacket.__name__ if op.namespace in ("aten", scans.NAMESPACE) else ""
        tensors = tensors_in((args, kwargs))
        made = [x for x in outputs if x is not None]
        is_complex = any(x.is_complex() for x in (*tensors, *made))
        is_discrete = not (is_complex or any(x.is_floating_point() for x in (*tensors, *made)))
        is_certain = is_discrete and all(map(self._mirrors.is_exact, tensors))
        rule = None if is_complex or "reduce" in kwargs else RULES.get(name)
        if self.scales and not (is_complex or is_discrete):
            rule = code_rules.RULES.get(name, rule)
        may_expand = (
            rule is None and not is_certain and (not is_complex or name in _FOR_COMPLEX_TOO)
        )
        if may_expand and (expanded := self._expanded(op, name, args, kwargs, outputs)):
            return expanded
        names = (argument.name for argument in op._schema.arguments)
        given = (*zip(names, args, strict=False), *kwargs.items())
        step = Step(
            op,
            {key: self._estimated(x, name) for key, x in given},
            dtype_name(made[0]),
            self.backward,
            self.contract,
            self.notes,
            dtype_name(min(tensors, key=lambda x: not x.ndim)) if tensors else "",
            self.narrowest,
            self.scales is not None and self.scales.is_from_float8(tensors),
        )
        if factors := self._origins.factors(name, tensors, step):
            step = replace(step, factors=factors)
        dtypes = [None if x is None else x.dtype for x in outputs]
        if is_certain and (self.backward or name not in RANKING):
            return [Estimate(x) if isinstance(x, Tensor) else None for x in as_list(step.call())]
        if rule is None and step.is_pointwise and not is_complex and len(outputs) == 1:
            rule = pointwise.function if step.dtype in FLOATS else None
        if rule is None:
            # Below autograd torch ignores the flag of a conjugate view, which its own steps make.
            with _HEEDING(_KEY.Conjugate, False), _HEEDING(_KEY.Negative, False):
                return unruled.estimated(step, dtypes, self.sampler)
        self.steps += not self.backward and step.dtype in FLOATS and name not in _NOT_ROUNDING
        found = self._by_rule(step, rule, is_discrete)
        return self.sampler.ruled(step, rule, found, dtypes) if self.sampler else found

    def _by_rule(self, step: Step, rule: Rule, is_discrete: bool) -> list[Estimate | None]:
        if is_discrete and step.is_pointwise and (listed := rivals.of_each_entry(step)):
            is_copy = step.name in ("_to_copy", "clone") and step.dtype in INTEGERS
            return [
                replace(listed, distinct_along=step["self"].distinct_along if is_copy else None)
            ]
        if self.scales and not is_discrete and (listed := code_rules.of_exact_step(step)):
            return [listed]
        found = as_list(rule(step))
        if step.name in _KEEPING and (more := step["self"].when_reused) is not None:
            return [replace(found[0], when_reused=more.expand(found[0].value.shape).clone())]
        return found

    def _estimated(self, argument: Any, name: str) -> Any:
        if isinstance(argument, list | tuple):
            return [self._estimated(item, name) for item in argument]
        if not isinstance(argument, Tensor):
            return argument
        x = self.read(argument)
        if name not in _KEEPING and x.variance is not None and x.when_reused is not None:
            x = replace(x, variance=x.variance + x.when_reused, when_reused=None)
        if self.scales and RULES.get(name) in (sums.linear, sums.matrix_product, sums.convolution):
            return self.scales.as_summed(argument, x)
        return x

    def _expanded(
        self, op: Any, name: str, args: Any, kwargs: Any, outputs: Sequence[Any]
    ) -> list[Estimate | None] | None:
        """From the steps that the primitive consists of. None if it has none that serve."""
        steps = COMPOSITES.get(name) or decomposition_table.get(op)
        if steps is None or op in self._expanding:
            return None
        self._expanding.append(op)
        try:
            with self:
                results = as_list(steps(*args, **kwargs))
            found = [None if x is None else _copied(self.read(x)) for x in results]
            pairs = list(zip(found, outputs, strict=True))
        except (Undecided, MemoryError):
            raise
        except Exception:  # torch's table leaves cases out, and some of it serves tracing alone.
            return None
        finally:
            self._expanding.pop()
        # A result that torch leaves empty on the CPU is no one's operand.
        found = [x if y is not None and y.numel() else None for x, y in pairs]
        pairs = list(zip(found, outputs, strict=True))
        return found if all(x is None or _fits(x, y) for x, y in pairs) else None


class _IntoPython(TorchFunctionMode):  # type: ignore[misc]
    """torch's own checks read integers too. Only here can the formula's reads be told apart."""

    _READS = ("item", "tolist", "__bool__", "__int__", "__index__", "__float__")

    def __init__(self, shadow: Shadow) -> None:
        super().__init__()
        self._shadow = shadow

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(function, "__name__", "")) in self._READS:
            args = (computable(args[0]), *args[1:])
            with _disable_current_modes():
                if not is_inexact(dtype_name(args[0])):
                    self._shadow.settle(args[0])
                elif name == "tolist":
                    x = self._shadow.read(args[0])
                    return x.as_argument(self._shadow.escapes.settled(x)).tolist()
        return function(*args, **(kwargs or {}))


def _rounds(op: Any, args: Any, result: Any) -> bool:
    """Whether it makes whole numbers of floats."""
    name = op.overloadpacket.__name__
    is_cast = name == "_to_copy" and not is_inexact(dtype_name(result))
    return (is_cast or name in code_rules.ROUNDING) and bool(args[0].is_floating_point())


def _fits(estimate: Estimate, tensor: Tensor) -> bool:
    return bool(estimate.value.numel() == tensor.numel() * (1 + tensor.is_complex()))


def _copied(estimate: Estimate) -> Estimate:
    """A step's result may be a view of an operand, and must not share its estimates."""
    parts: dict[str, Any] = {
        k: x.clone() for k, x in vars(estimate).items() if isinstance(x, Tensor)
    }
    return replace(estimate, **parts)
