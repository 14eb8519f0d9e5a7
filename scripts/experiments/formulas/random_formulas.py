"""Holds the engine to both sides on random formulas: no sound version fails, and no version with
a wrong step passes, if `assert_close` can tell it from the sound ones on the example.

    random_formulas.py FIRST COUNT [--inductor EVERY]

Each formula meets its typical cases, and a fifth of those of one other family. A wrong version
that survives these meets every case of level `quick`.
"""

import argparse
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from judging import worst_errors
from steps import STEPS
from torch import Tensor

from opcheck.conformance import from_formula
from opcheck.conformance.model import family_name
from opcheck.conformance.model.generations import ADDED_FAMILIES

_LEFT_OUT = (
    "indices",
    "parameters",
    "absent",
    "empty",
    "remainders",
    "tiles",
    "long_axes",
    "large",
)
_TOLERANCES = {"float32": (1.3e-6, 1e-5), "bfloat16": (1.6e-2, 1e-5)}  # Those of assert_close.


@dataclass(frozen=True)
class Program:
    dtype: str
    steps: tuple[tuple[str, int], ...]
    """Each step's name, and how many steps back its second operand was made."""
    wrong: int

    @classmethod
    def drawn(cls, seed: int) -> "Program":
        draw = random.Random(seed)
        length, steps = round(2 * 30 ** draw.random()), list[tuple[str, int]]()
        while len(steps) < length:
            body = [
                (draw.choice(list(STEPS)), draw.randint(1, 3)) for _ in range(draw.randint(1, 3))
            ]
            steps += body * (draw.randint(2, 6) if draw.random() < 0.25 else 1)  # A loop.
        return cls(("float32", "bfloat16")[seed % 2], tuple(steps[:length]), draw.randrange(length))

    def version(self, form: Callable[[int, str], str], wide: Any = None) -> Callable[..., Tensor]:
        forms = [(getattr(STEPS[n], form(i, n)), back) for i, (n, back) in enumerate(self.steps)]

        def function(x: Tensor, y: Tensor, w: Tensor, g: Tensor) -> Tensor:
            dtype = x.dtype
            *made, w, g = (t.to(wide or dtype) for t in (y, x, w, g))
            for step, back in forms:
                made.append(step(made[-1], made[max(len(made) - 1 - back, 0)], w, g))
            return made[-1].to(dtype)

        return function

    def sound(self, *, with_inductor: bool) -> dict[str, Any]:
        found = {
            "itself": self.version(lambda *_: "plain"),
            "float64": self.version(lambda *_: "plain", torch.float64),
            "sums": self.version(lambda _, name: "twin" if STEPS[name].is_sum else "plain"),
            "algebra": self.version(lambda _, name: "plain" if STEPS[name].is_sum else "twin"),
        }
        if with_inductor:
            torch.compiler.reset()
            found["inductor"] = torch.compile(found["itself"], dynamic=False, fullgraph=True)
        return found


@dataclass
class Findings:
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    incomplete: list[int] = field(default_factory=list)
    """The lengths of the formulas on which zeros would pass for some output or gradient."""


def _is_miscompiled(versions: dict[str, Any], args: list[Tensor]) -> bool:
    """Whether its gradient is NaN, or a thousand times further from float64's than eager's is."""

    def gradient(name: str) -> Tensor:
        leaves = [x.clone().requires_grad_() for x in args]
        parts = torch.autograd.grad(
            versions[name](*leaves), leaves, args[1], materialize_grads=True
        )
        return torch.cat([x.double().flatten() for x in parts])

    exact, eager, compiled = map(gradient, ("float64", "itself", "inductor"))
    return not (compiled - exact).norm() <= 1000 * (eager - exact).norm()


def judge(seed: int, found: Findings, *, with_inductor: bool = False) -> None:
    program, generator = Program.drawn(seed), torch.Generator().manual_seed(seed)
    shapes, dtype = ((6, 20), (6, 20), (20, 20), (20,)), program.dtype
    args = [torch.randn(s, generator=generator).to(getattr(torch, dtype)) for s in shapes]
    sound = program.sound(with_inductor=with_inductor)
    wrong = program.version(lambda i, _: "wrong" if i == program.wrong else "plain")
    # Inductor would compile each shape anew.
    spec = from_formula(sound["itself"], args, name="random", fixed=[*"xywg"] * with_inductor)
    draw, lost = random.Random(seed), dict[str, bool]()

    usual, rest = spec.families[:3], [f for f in spec.families[3:] if f.__name__ not in _LEFT_OUT]
    rest = [f for f in rest if family_name(f) not in ADDED_FAMILIES]  # A seed keeps its cases.
    spec = replace(spec, families=(*usual, draw.choice(rest)))

    def note(planned: Any, references: Any) -> None:
        found.counts["cases"] += 1
        every = (one for reference in references.known.values() for one in reference)
        found.counts["cases with torch outside the bound"] += any(x.torch_outside for x in every)
        for reference in references.known.values() if planned.case.is_typical else ():
            for one in reference:
                is_held = (one.standard < abs(one.exact)).any() or not one.exact.any()
                is_held = is_held or (one.joint and one.joint.resolution < 1)
                lost[one.what] = lost.get(one.what, True) and not is_held

    worst = worst_errors(
        spec,
        sound | {"wrong": wrong},
        dtype,
        seed=seed,
        chosen=lambda planned: planned.case.is_typical or draw.random() < 0.2,
        seen=note,
    )
    expected, (rtol, atol) = sound["itself"](*args).double(), _TOLERANCES[dtype]

    def needs(kernel: Any) -> float:
        """The multiple of assert_close's tolerance."""
        gaps = (kernel(*args).double() - expected).abs()
        return float((gaps / (atol + rtol * expected.abs())).max())

    least = max(map(needs, sound.values()))
    kind = "told" if least <= 1 < needs(wrong) else "other"
    kind = (
        "told by less than twice what the sound need"
        if kind == "told" and needs(wrong) < 2 * least
        else kind
    )
    kind = "told at 4 times what the sound need" if needs(wrong) > 4 * least > 4 else kind
    is_caught, is_lost = worst.pop("wrong").share > 1, any(lost.values())
    if kind != "other" and not (is_caught or is_lost):
        whole = from_formula(sound["itself"], args, name="random")
        is_caught = worst_errors(whole, {"wrong": wrong}, dtype, seed=seed)["wrong"].share > 1
    outcome = "fails" if is_caught else "incomplete" if is_lost else "passes"
    found.counts.update([f"{dtype} wrong, {kind}: {outcome}", *[f"{dtype} incomplete"] * is_lost])
    found.counts["with Inductor"] += with_inductor
    found.incomplete += [len(program.steps)] * is_lost
    title = f"{seed} ({dtype}, {len(program.steps)} steps)"
    if kind != "other" and outcome == "passes":
        found.faults.append(f"{title}: a wrong {program.steps[program.wrong][0]} passes ({kind})")
    for name, one in worst.items():
        if one.share > 1 and name == "inductor" and _is_miscompiled(sound, args):
            found.counts["with Inductor, whose gradient is wrong in plain torch too"] += 1
        elif one.share > 1:
            found.counts[f"{dtype} false alarms"] += 1
            found.faults.append(f"{title}: {name} fails by {one.share:.3g} in {one.where}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--inductor", type=int, default=0, metavar="EVERY")
    options, found = parser.parse_args(), Findings()
    torch.set_num_threads(1)
    for seed in range(options.first, options.first + options.count):
        told, with_inductor = (
            len(found.faults),
            bool(options.inductor) and not seed % options.inductor,
        )
        judge(seed, found, with_inductor=with_inductor)
        print("".join(f"{line}\n" for line in found.faults[told:]), end="", flush=True)
    for name, count in sorted(found.counts.items()):
        print(f"{count:6} {name}")
    print("Steps in the incomplete ones:", *sorted(found.incomplete))


if __name__ == "__main__":
    main()
