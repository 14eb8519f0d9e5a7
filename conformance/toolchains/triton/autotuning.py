"""Gives each config of an autotuner some of the cases, in place of timing them all on each.

Any config may win on some GPU, so each has to be right. Tuning would judge only this GPU's
winners, and would compile every config for every shape.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opcheck.conformance.model import Call
from opcheck.conformance.toolchains import observation
from opcheck.conformance.toolchains.triton import across_batches

# What makes an autotuner pass over a config.
_UNUSABLE = ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError")


@dataclass
class _State:
    fixed: int | None = None
    has_taken_turns: bool = False


_state = _State()


def turn(call: Call) -> int:
    return zlib.crc32(repr([x.shape for x in call.case.arrays]).encode())


def fix_turn(number: int) -> None:
    """For a reproduction script, which makes no `Call`."""
    _state.fixed = number


def has_taken_turns() -> bool:
    return _state.has_taken_turns


def _is_unusable(error: BaseException | None) -> bool:
    """The interpreter wraps what a kernel raises."""
    return error is not None and (
        type(error).__name__ in _UNUSABLE or _is_unusable(error.__cause__)
    )


def _as_if_timed(tuner: Any, config: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Tuning runs the kernel on the caller's tensors, which the hooks must then put right."""

    def once(kernel_call: Callable[[], object], **_: Any) -> None:
        kernel_call()

    tuner.do_bench = once
    try:
        tuner._bench(*args, config=config, **kwargs)
    finally:
        del tuner.do_bench
    tuner.pre_hook({**tuner.nargs, **kwargs, **config.all_kwargs()}, reset_only=True)


def install(*, interprets: bool) -> None:
    from triton.runtime.autotuner import Autotuner

    def take_over(kind: Any) -> None:
        if "run" in vars(kind):
            kind.run = _by_turns(kind.run, interprets)
        for subclass in kind.__subclasses__():
            take_over(subclass)

    take_over(Autotuner)
    Autotuner.__init_subclass__ = classmethod(take_over)  # A library may tune in its own way.


def _by_turns(run: Callable[..., Any], interprets: bool) -> Callable[..., Any]:
    def run_one_config(self: Any, *args: Any, **kwargs: Any) -> Any:
        call, every = observation.current().call, self.configs
        number = turn(call) if call else _state.fixed
        if len(every) < 2 or (number is None and not interprets):
            return run(self, *args, **kwargs)  # A benchmark wants the winner.
        _state.has_taken_turns = True
        named = dict(zip(self.arg_names, args, strict=False))
        number = across_batches.turn(self, named | kwargs) if across_batches.is_on() else number
        self.nargs = named
        configs = list(self.prune_configs(kwargs))
        first = (number or 0) % len(configs)

        def run_with(config: Any) -> Any:
            self.nargs, self.configs = named, [config]
            try:
                if call and call.as_if_tuned and len(configs) > 1:
                    _as_if_timed(self, config, args, kwargs)
                return run(self, *args, **kwargs)
            finally:
                self.configs = every

        *others, last = configs[first:] + configs[:first]
        for config in others:
            try:
                return run_with(config)
            except Exception as error:
                if not _is_unusable(error):
                    raise
        return run_with(last)

    return run_one_config
