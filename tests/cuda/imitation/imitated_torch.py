"""torch's CUDA devices, as CPU tensors whose storages are marked.

It has what a CPU run hides: devices that do not mix, streams that run late, errors that wait for
the next launch, memory that runs out, and the shortcuts of cuDNN and cuBLAS.
"""

import math
from contextlib import contextmanager
from functools import wraps
from types import SimpleNamespace

import torch
from torch.overrides import handle_torch_function, has_torch_function
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

aten, Base = torch.ops.aten, torch._C.TensorBase
MEMORY = 9 * 2**30


class Stream:
    """Once it has been made to sleep, its work is done only when somebody waits for it."""

    def __init__(self):
        self.queue = None
        state.streams.append(self)

    def synchronize(self):
        queue, self.queue = self.queue or [], None
        with _disable_current_modes(), torch.no_grad():
            for work in queue:
                work()


state = SimpleNamespace(device=0, streams=[], errors={})
state.default = state.stream = Stream()


def gpu_of(x):
    with torch._C.DisableTorchFunction():
        is_plain = type(x) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(x)
        return getattr(x.untyped_storage(), "gpu", None) if is_plain else None


def put(x, gpu):
    with torch._C.DisableTorchFunction():
        if torch._C._has_storage(x):
            x.untyped_storage().gpu = gpu
    return x


def index_of(device):
    device = torch.device(device)
    if device.type != "cuda":
        return None
    return state.device if device.index is None else device.index


def thread():
    """The backward pass of a GPU has a thread of its own, and a launch's error stays there."""
    in_backward = torch._C._current_graph_task_id() >= 0
    return "autograd" if in_backward and torch._C._is_multithreading_enabled() else "main"


def with_shortcuts(op, args, kwargs):
    if op is aten.convolution.default and torch.backends.cudnn.allow_tf32:
        args = [
            (x.view(torch.int32) & -8192).view(x.dtype) if x.dtype == torch.float32 else x
            for x in args[:2]
        ] + list(args[2:])
    splits = torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction
    if op is aten.mm.default and splits and args[0].dtype == torch.bfloat16 and args[0].numel():
        return sum(map(torch.mm, args[0].split(8, 1), args[1].split(8)))
    return op(*args, **kwargs)


class Gpus(TorchDispatchMode):
    @classmethod
    def ignore_compile_internals(cls):
        return True

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        places = {gpu_of(x) for x in tensors if x.ndim or gpu_of(x) is not None}
        gpu = max(places - {None}, default=None)
        if kwargs.get("device") is not None and index_of(kwargs["device"]) is not None:
            gpu, kwargs = index_of(kwargs["device"]), kwargs | {"device": torch.device("cpu")}
        if gpu is None:
            return op(*args, **kwargs)
        if len(places) > 1 and op not in (aten.copy_.default, aten.index.Tensor):
            raise RuntimeError("Expected all tensors to be on the same device")
        if op is aten.empty.memory_format and math.prod(args[0]) > MEMORY:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 64.00 TiB")
        if op is aten.copy_.default:
            gpu = gpu_of(args[0])
        result = self.launch(op, args, kwargs)
        for x in tree_leaves(result):
            if isinstance(x, torch.Tensor):
                put(x, gpu)
        return result

    def launch(self, op, args, kwargs):
        name, queue = op.overloadpacket.__name__, state.stream.queue
        if op.is_view or name == "set_" or "empty" in name:
            return op(*args, **kwargs)
        if name == "_local_scalar_dense":
            state.stream.synchronize()
            return op(*args)
        if name != "copy_" and (error := state.errors.pop(thread(), None)):
            raise RuntimeError(f"CUDA error: {error}")
        if queue is None:
            return with_shortcuts(op, args, kwargs)
        if op._schema.is_mutable:
            queue.append(lambda: op(*args, **kwargs))
            return args[0]
        result = op(*args, **kwargs)
        outputs = [x.fill_(7) for x in tree_leaves(result) if x is not None]

        def compute():
            values = (x for x in tree_leaves(op(*args, **kwargs)) if x is not None)
            for output, value in zip(outputs, values, strict=True):
                output.data.copy_(value)

        queue.append(compute)
        return result


def overriding(owner, name):
    """Replaces a function, and lets torch's function modes see the call first."""

    def decorate(function):
        real = getattr(owner, name)

        @wraps(real)
        def override(*args, **kwargs):
            if has_torch_function([torch._C.TensorBase, *args]):
                return handle_torch_function(override, args, *args, **kwargs)
            return function(real, *args, **kwargs)

        setattr(owner, name, override)

    return decorate


def moved(x, gpu):
    if gpu_of(x) == gpu:
        return x
    state.stream.synchronize()
    with _disable_current_modes():
        return put(x.clone(), gpu)


def imitate_tensors():
    def device(x):
        return Base.device.__get__(x) if gpu_of(x) is None else torch.device("cuda", gpu_of(x))

    torch.Tensor.device = property(device)
    torch.Tensor.is_cuda = property(lambda x: gpu_of(x) is not None)
    torch.Tensor.is_cpu = property(lambda x: gpu_of(x) is None and Base.is_cpu.__get__(x))
    overriding(torch.Tensor, "cpu")(lambda real, x: real(moved(x, None)))
    overriding(torch.Tensor, "cuda")(lambda _, x, device="cuda": x.to(device))

    @overriding(torch.Tensor, "to")
    def to(real, x, *args, copy=False, **kwargs):
        device, dtype, _, form = torch._C._nn._parse_to(*args, **kwargs)
        if device is None or device.type == "meta":
            return real(x if device is None else moved(x, None), *args, copy=copy, **kwargs)
        options = {"memory_format": form} if form else {}
        return real(moved(x, index_of(device)), dtype or x.dtype, copy=copy, **options)

    @overriding(torch.Tensor, "numpy")
    def numpy(real, x, **options):
        if gpu_of(x) is not None:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return real(x, **options)


@contextmanager
def using(stream):
    before, state.stream = state.stream, stream
    try:
        yield
    finally:
        state.stream = before


def sleep(cycles):
    state.stream.queue = state.stream.queue or []


def synchronize(device=None):
    for stream in state.streams:
        stream.synchronize()


def unregister(pointer):
    state.errors[thread()] = "pointer does not correspond to a registered memory region"


def exchange(index):
    before, state.device = state.device, index
    return before


def install():
    vars(torch.cuda).update(
        _exchange_device=exchange,
        _maybe_exchange_device=exchange,
        _lazy_init=lambda: None,
        _sleep=sleep,
        Stream=Stream,
        cudart=lambda: SimpleNamespace(cudaHostUnregister=unregister),
        current_device=lambda: state.device,
        current_stream=lambda *_: state.stream,
        default_stream=lambda *_: state.default,
        device_count=lambda: 2,
        get_device_name=lambda *_: "an imitation",
        is_available=lambda: True,
        mem_get_info=lambda: (MEMORY, MEMORY),
        memory_reserved=lambda: 0,
        set_device=lambda index: setattr(state, "device", index),
        set_stream=lambda stream: setattr(state, "stream", stream),
        stream=using,
        synchronize=synchronize,
    )
    imitate_tensors()
    Gpus().__enter__()
