"""Answers for the GPU that Triton code asks about, on a machine that has none.

In any process it answers questions that would be errors, so that such code can be imported. In a
kernel's worker it also steps in, and lets CPU tensors pass for the GPU's. It does either only for
code that is seen to use Triton: torch and opcheck still get the truth.
"""

import dis
import importlib
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache, wraps
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

_MULTIPROCESSORS = 4  # Few, so that a persistent kernel's programs each get several tiles.
_CAPABILITY = (8, 9)  # The first with float8, so that no launcher takes a fallback for it.
_SHARED_MEMORY, _MEMORY, _REGISTERS, _WARP = 163 << 10, 16 << 30, 65536, 32
_FACTORIES = """arange as_tensor asarray empty empty_like empty_permuted empty_strided eye full
    full_like linspace logspace normal ones ones_like rand rand_like randint randint_like randn
    randn_like randperm scalar_tensor tensor tril_indices triu_indices zeros zeros_like
    set_default_device"""
_METHODS = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros to"


@dataclass
class _State:
    is_wanted: bool = False
    stands_by: bool = False


_state = _State()


def is_users(module: object) -> bool:
    return str(module).partition(".")[0] not in ("torch", "triton", "opcheck")


def stand_by() -> None:
    """In a process that will call the kernel."""
    _state.stands_by = True
    _answer_what_would_raise()


def step_in() -> None:
    """Once the user's code is known to be written for Triton."""
    _state.is_wanted = True
    if _state.stands_by:
        _pretend()


def _is_asked_by_triton_code(asker: FrameType) -> bool:
    names = asker.f_globals
    if not is_users(names.get("__name__")):
        return False
    if sys.modules["triton"] is names.get("triton"):
        step_in()
    return _state.is_wanted


def target() -> Any:
    from triton.backends.compiler import GPUTarget

    return GPUTarget("cuda", 10 * _CAPABILITY[0] + _CAPABILITY[1], _WARP)


def offer_driver() -> None:
    module: Any = importlib.import_module("triton.runtime.driver")
    create = module._create_driver

    def create_or_stand_in() -> Any:
        try:
            return create()
        except RuntimeError:
            return _Driver()

    module._create_driver = create_or_stand_in


class _Driver:
    utils = SimpleNamespace(
        get_device_properties=lambda _: {
            "multiprocessor_count": _MULTIPROCESSORS,
            "max_shared_mem": _SHARED_MEMORY,
            "max_num_regs": _REGISTERS,
            "warpSize": _WARP,
        }
    )

    def get_current_target(self) -> Any:
        if is_users(sys._getframe(1).f_globals.get("__name__")):
            step_in()  # Who is told "cuda" goes on to ask torch.cuda.
        return target()

    def get_active_torch_device(self) -> Any:
        return importlib.import_module("torch").device("cpu")

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_benchmarker(self) -> Callable[..., list[float]]:
        return lambda *_, **__: [0.0] * 3


@dataclass
class CompiledKernel:
    """What a launch or `warmup` gives. Launchers work out their occupancy from it, or keep it."""

    kernel: Any
    constants: dict[str, Any]
    """These are compiled in, whatever a later launch passes in their place."""
    n_regs, n_spills, n_max_threads, hash = 32, 0, 1024, ""
    metadata = SimpleNamespace(shared=1024, num_warps=4, num_stages=3, num_ctas=1)

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__name__)

    def _init_handles(self) -> None:
        pass

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        def launch(*args: Any, stream: Any = None) -> Any:
            names = self.kernel.arg_names
            if len(args) < len(names):
                names = [name for name in names if name not in self.constants]
            return self.kernel[grid](**dict(zip(names, args, strict=True)) | self.constants)

        return launch


@cache
def _answer_what_would_raise() -> None:
    properties = SimpleNamespace(
        name="opcheck's stand-in",
        major=_CAPABILITY[0],
        minor=_CAPABILITY[1],
        multi_processor_count=_MULTIPROCESSORS,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=_REGISTERS,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=_SHARED_MEMORY,
        shared_memory_per_multiprocessor=_SHARED_MEMORY + 1024,
        L2_cache_size=40 << 20,
        total_memory=_MEMORY,
        warp_size=_WARP,
    )
    waits = dict.fromkeys(("synchronize", "wait_stream", "wait_event"), lambda *_: None)
    stream = SimpleNamespace(cuda_stream=0, device_index=0, query=lambda: True, **waits)
    answers = {
        "current_device": 0,
        "current_stream": stream,
        "default_stream": stream,
        "get_device_capability": _CAPABILITY,
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "is_current_stream_capturing": False,
        "mem_get_info": (_MEMORY, _MEMORY),
        "set_device": None,
        "synchronize": None,
    }
    _answer(answers)


def answer_queries() -> None:
    # Unlike `is_available`, this does not start CUDA in the caller's process.
    if not sys.modules["torch"].cuda.device_count():
        _answer_what_would_raise()


def _answer(answers: dict[str, Any]) -> None:
    cuda = sys.modules["torch"].cuda
    for name, answer in answers.items():
        setattr(cuda, name, _answering(getattr(cuda, name), answer))


def _answering(real: Callable[..., Any], answer: Any) -> Callable[..., Any]:
    @wraps(real)
    def function(*args: Any, **kwargs: Any) -> Any:
        return answer if _is_asked_by_triton_code(sys._getframe(1)) else real(*args, **kwargs)

    return function


def _on_cpu(real: Callable[..., Any]) -> Callable[..., Any]:
    import torch

    def moved(x: Any) -> Any:
        return "cpu" if isinstance(x, str | torch.device) and str(x).startswith("cuda") else x

    @wraps(real)
    def function(*args: Any, **kwargs: Any) -> Any:
        if type(kwargs.get("device")) is int:  # As from `current_device`.
            kwargs["device"] = "cpu"
        return real(*map(moved, args), **{key: moved(x) for key, x in kwargs.items()})

    return function


class _NoSwitch(nullcontext[None]):
    idx = 0

    def __init__(self, device: object) -> None:
        super().__init__()


@lru_cache(maxsize=1024)
def _tests_its_type(code: CodeType, offset: int) -> bool:
    """Whether the device that is read at this offset goes straight into `.type == ...` or the like.

    Any other use may hand it to torch, which must get the truth.
    """
    first, *rest = [one for one in dis.get_instructions(code) if one.offset > offset][:5]
    steps = (one.opname for one in rest if not one.opname.startswith(("LOAD_", "BUILD_")))
    return first.argval == "type" and next(steps, "") in ("COMPARE_OP", "CONTAINS_OP")


class _Type(str):
    """Equal to "cuda", and to the type of a device that the launcher has kept, but not to "cpu"."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        # A word in the source is interned, and the type that a device gives is not.
        return other == "cuda" or (other == "cpu" and other is not sys.intern("cpu"))

    def __ne__(self, other: object) -> bool:
        return not self == other


@cache
def _pretend() -> None:
    import torch

    def device(x: Any) -> Any:
        true, asker = true_device(x), sys._getframe(1)
        is_tested = _is_asked_by_triton_code(asker) and _tests_its_type(asker.f_code, asker.f_lasti)
        return SimpleNamespace(type=_Type("cuda")) if is_tested and true.type == "cpu" else true

    true_device = torch.Tensor.device.__get__
    torch.Tensor.device = property(device)
    torch.Tensor.is_cuda = property(
        lambda x: x.is_cpu and _is_asked_by_triton_code(sys._getframe(1))
    )
    torch.Tensor.cuda = lambda x, *_, **__: x
    for owner, names in ((torch, _FACTORIES), (torch.Tensor, _METHODS)):
        for name in names.split():
            setattr(owner, name, _on_cpu(getattr(owner, name)))
    # A launcher that found no GPU would take its fallback, and its kernel would never be judged.
    found: dict[str, Any] = {"is_available": True, "device_count": 1, "is_bf16_supported": True}
    _answer(found | {"stream": nullcontext()})
    torch.cuda.device = _NoSwitch
    torch._C._cuda_getCurrentRawStream = lambda _: 0
