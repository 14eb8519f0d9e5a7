"""Runs a formula with draws of our choosing, in place of those that it asks torch for."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils import _python_dispatch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from opcheck.conformance.bounds.chance.flags import slack_of
from opcheck.conformance.bounds.rounding.own_thresholds import OwnThresholds
from opcheck.conformance.bounds.rounding.rules.estimate import NoBound
from opcheck.conformance.bounds.rounding.shadow import Shadow
from opcheck.conformance.bounds.rounding.variances import MARGIN
from opcheck.conformance.model.arrays.tensors import dtype_name
from opcheck.conformance.specs.formula.random.lineage import (
    Lineage,
    arguments_of,
    is_composite,
    name_of,
)

_UNIFORM = ("rand", "rand_like", "uniform")
# Of these, torch's own draws serve: no tensor's values enter them.
_OTHERS = """randn randn_like normal normal_functional exponential randint randint_like random
    randperm cauchy log_normal geometric""".split()  # noqa: SIM905
_RACES = {"argmax": 1, "max": 1, "argmin": -1, "min": -1}
_NEGLIGIBLE = 1e-30  # A softmax may be off by as much where it is 0.
_MASKED = -1e8  # No noise lifts a score from there.


@dataclass(frozen=True, eq=False)
class Draws:
    """A *site* is one call of a random primitive, and a *choice* one of `multinomial` or `argmax`.
    Both are numbered in the order of a run. What is not given here follows from the seed."""

    seed: int = 0
    is_low: Mapping[int, Tensor | bool] = field(default_factory=dict)
    """For a site of uniform draws: which lie at the low end. The others lie at the high one."""
    doubts: Mapping[int, Tensor] = field(default_factory=dict)
    """Those that may as well lie at the other end."""
    picks: Mapping[int, Tensor] = field(default_factory=dict)
    """For a choice: its indices. One that cannot be drawn gives way to the nearest that can."""
    products: frozenset[int] = frozenset()
    """The choices whose noise is a factor, so that a score of 0 stays so."""
    all_low: bool | None = None
    """Puts all uniform draws at one end. The low one is then 0 itself, as torch's seldom is."""
    rounded: frozenset[int] = frozenset()
    """The sites whose draws count as rounded, since a kernel may make them in a wider dtype."""
    shifts: Mapping[int, float] = field(default_factory=dict)
    """What is added to a site's uniform draws, as if a kernel had rounded their threshold."""

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with torch.random.fork_rng([]), _Replay(self):
            yield


def is_random(op: Any, args: Any, kwargs: Any) -> bool:
    """Attention and recurrent layers are marked as random even where they drop nothing."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    given = arguments_of(op, args, kwargs)
    is_off = False in (given.get("train"), given.get("training"))
    return not is_off and all(given.get(name) != 0 for name in ("dropout", "dropout_p"))


class _Replay(TorchDispatchMode):  # type: ignore[misc]
    """The modes that were entered before it see the draws as constants."""

    def __init__(self, draws: Draws) -> None:
        super().__init__()
        self._draws, self._seeds = draws, random.Random(draws.seed)
        self._counts = Counter[str]()
        modes = _python_dispatch._get_current_dispatch_mode_stack()
        self._shadow = next((mode for mode in modes if isinstance(mode, Shadow)), None)
        self._thresholds = OwnThresholds(self._shadow) if self._shadow else None
        self._lineage = next((mode for mode in modes if isinstance(mode, Lineage)), None)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def _next(self, kind: str) -> int:
        self._counts[kind] += 1
        return self._counts[kind] - 1

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(op)
        if is_composite(op):
            with self:
                return op.decompose(*args, **kwargs)
        if name in _RACES and "dim" in (given := arguments_of(op, args, kwargs)):
            axis = 0 if given["dim"] is None and args[0].ndim == 1 else given["dim"]
            if axis is not None and args[0].ndim and "out" not in given:
                return self._race(op, {**given, "dim": axis})
        if not is_random(op, args, kwargs):
            result = op(*args, **kwargs)
            if self._thresholds:  # A token in doubt would leave its whole row free.
                with _disable_current_modes():
                    self._thresholds.note(op, args, result)
            return result
        given = arguments_of(op, args, kwargs)
        given.pop("generator", None)
        if name == "native_dropout":
            x, rate = given["input"], 1 - given["p"]
            mask = self._bernoulli(x, rate)
            return x * mask * (rate and 1 / rate), mask
        if name not in ("bernoulli", "multinomial", *_UNIFORM, *_OTHERS):
            raise NoBound(f"opcheck cannot follow the random numbers of {op}. Pass them in")
        target = given.get("out", given.get("self") if op._schema.is_mutable else None)
        own = self._torchs(op, given)
        if own.is_meta:
            drawn = torch.zeros_like(own)
        elif name == "bernoulli":
            drawn = self._bernoulli(own, given.get("p", given["self"])).to(own.dtype)
        elif name == "multinomial":
            drawn = self._multinomial(given["self"], own.shape, given["replacement"])
        elif name in _UNIFORM:
            drawn, low, high = (
                self._uniform(own, own.dtype),
                given.get("from", 0),
                given.get("to", 1),
            )
            drawn = drawn if (low, high) == (0, 1) else drawn * (high - low) + low
        elif name == "normal" and "self" not in given and "size" not in given:
            with _disable_current_modes():
                own.normal_()
            drawn = self._noise(own) * _detached(given["std"]) + _detached(given["mean"])
        else:
            drawn = self._noise(own)
        return drawn if target is None else target.copy_(drawn)

    def _torchs(self, op: Any, given: dict[str, Any]) -> Tensor:
        """torch's own result, which has the right form. It raises where the formula would."""
        with _disable_current_modes():
            torch.default_generator.manual_seed(self._seeds.getrandbits(32))
            if "generator" in (argument.name for argument in op._schema.arguments):
                given = {**given, "generator": None}
            blank = "out" if "out" in given else "self" if op._schema.is_mutable else None
            return op(**given | ({blank: torch.empty_like(given[blank])} if blank else {}))

    def _noise(self, own: Tensor) -> Tensor:
        site = self._next("site")
        if self._lineage:
            self._lineage.drew(site, own, is_uniform=False)
        if self._shadow and site in self._draws.rounded and own.is_floating_point():
            with _disable_current_modes():
                self._shadow.doubt(own, (own.double() * torch.finfo(own.dtype).eps / 2).square())
        return own

    def _uniform(self, like: Tensor, dtype: Any) -> Tensor:
        """Strictly between 0 and 1, in this dtype."""
        if dtype.is_complex:
            raise NoBound("opcheck cannot follow complex uniform draws. Pass them in")
        draws, site, step = self._draws, self._next("site"), torch.finfo(dtype).eps / 2
        side, doubts = draws.is_low.get(site, draws.all_low), draws.doubts.get(site)
        with _disable_current_modes():
            if isinstance(side, bool) or (side is not None and side.shape == like.shape):
                u = torch.full(like.shape, 1 - step, dtype=dtype, device="cpu")
                u.masked_fill_(torch.as_tensor(side), 0.0 if draws.all_low else step / 2)
            else:
                generator = torch.Generator().manual_seed(self._seeds.getrandbits(32))
                u = torch.rand(like.shape, dtype=torch.float64, generator=generator, device="cpu")
                u = u.add_(draws.shifts.get(site, 0)).clamp_(step / 2, 1 - step).to(dtype)
            if self._shadow and doubts is not None and doubts.shape == like.shape:
                self._shadow.doubt(u, doubts.double())
            elif self._shadow and site in draws.rounded:
                variance = (1.5 * step / MARGIN) ** 2  # torch cuts bits off, and we round.
                self._shadow.doubt(u, torch.full_like(u, variance, dtype=torch.float64))
        if self._lineage:
            slack = slack_of(dtype_name(like) if like.is_floating_point() else "float32")
            self._lineage.drew(site, u, is_uniform=True, slack=slack)
        return u

    def _bernoulli(self, like: Tensor, rate: Any) -> Tensor:
        if like.is_meta:
            return torch.zeros_like(like, dtype=torch.bool)
        return self._uniform(like, torch.float32) < _detached(rate)

    def _multinomial(self, weights: Tensor, shape: Any, replacement: bool) -> Tensor:
        number, count = self._next("choice"), shape[-1]
        if (picks := self._draws.picks.get(number)) is not None and picks.shape == shape:
            with _disable_current_modes():
                value, reach = self._estimate(weights)
                is_possible = (value > 0) | ~(reach <= _NEGLIGIBLE)
                if not replacement:  # torch goes on to the others once it has run out.
                    is_possible |= (value > 0).sum(-1, keepdim=True) < count
                    picks = _distinct(picks, weights.shape[-1])
                return _nearest(picks, is_possible)
        # Each index wins this race with its own weight's share, and rounding shows in the winner.
        with _disable_current_modes():
            rounds = (count,) * (replacement and count > 1)
            times = torch.empty((*rounds, *weights.shape), dtype=torch.float64, device="cpu")
            times.exponential_().clamp_(min=1e-300)
        scores = weights.detach().double() / times
        if rounds:
            drawn = scores.argmax(-1).movedim(0, -1).contiguous()
        else:
            drawn = scores.argmax(-1, keepdim=True) if count == 1 else scores.topk(count).indices
        if self._lineage:
            self._lineage.chose(number, weights, drawn)
        return drawn

    def _race(self, op: Any, given: dict[str, Any]) -> Any:
        """The largest of some noisy scores, as in Gumbel's trick."""
        number, scores, axis = self._next("choice"), given["self"], given["dim"]
        result = op(**given)
        drawn = result if isinstance(result, Tensor) else result[1]
        if self._lineage:
            self._lineage.raced(number, scores, drawn)
        if (picks := self._draws.picks.get(number)) is None or picks.shape != drawn.shape:
            return result
        with _disable_current_modes():
            value, reach = (x.movedim(axis, -1) for x in self._estimate(scores))
            value = value * _RACES[name_of(op)]
            is_out = (value + reach < _MASKED) & (value.amax(-1, keepdim=True) > _MASKED / 2)
            is_out |= value.isneginf() & reach.isfinite()
            if number in self._draws.products:
                is_out |= (value == 0) & (reach <= _NEGLIGIBLE) & (value >= 0).all(-1, keepdim=True)
            drawn = _nearest(picks.reshape(*value.shape[:-1], 1), ~is_out).reshape(picks.shape)
        return drawn if isinstance(result, Tensor) else (result[0], drawn)

    def _estimate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Its entries, and how far rounding may move each."""
        if self._shadow is None:
            return x.detach().double(), torch.zeros(x.shape, dtype=torch.float64, device="cpu")
        estimate = self._shadow.read(x)
        return estimate.real, estimate.reach


def _detached(x: Any) -> Any:
    return x.detach() if isinstance(x, Tensor) else x


def _nearest(picks: Tensor, is_possible: Tensor) -> Tensor:
    """The last possible index up to each pick, or else the first. After a sort that is the one
    which an impossible pick may have tied with."""
    length = is_possible.shape[-1]
    is_possible = is_possible | ~is_possible.any(-1, keepdim=True)
    last = (torch.arange(1, length + 1, device="cpu") * is_possible).cummax(-1).values - 1
    found = last.gather(-1, picks.clamp(0, length - 1))
    return found.maximum(is_possible.byte().argmax(-1, keepdim=True))


def _distinct(picks: Tensor, length: int) -> Tensor:
    """With another index in the place of each that has come before in its row."""
    ordered, order = picks.sort(stable=True)
    is_again = torch.zeros_like(picks, dtype=torch.bool)
    is_again.scatter_(-1, order[..., 1:], ordered[..., 1:] == ordered[..., :-1])
    return torch.where(is_again & (picks < length - 1), length - 1, picks * ~is_again)
