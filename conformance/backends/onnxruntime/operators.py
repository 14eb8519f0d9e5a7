"""The catalogue's operators that ONNX has as one node, in operator set 21."""

from opcheck.conformance.backends.base import OperatorSource
from opcheck.conformance.backends.conventions import Limit, defines, either, only
from opcheck.conformance.model import Call

_PLAIN = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Gelu HardSwish Log
    MatMul Mish Mul Neg Pow Reciprocal Relu Round Selu Sigmoid Sin Sinh Softplus Softsign Sqrt Tan
    Tanh Where Det"""
_AXES = "None if dim is None else np.atleast_1d(dim)"
_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "prod": "Prod", "amax": "Max", "amin": "Min"}
_EACH = "np.broadcast_to({}, x.ndim - 2).tolist()"
_WINDOW = (
    f"kernel_shape={_EACH.format('kernel_size')}, strides={_EACH.format('stride or kernel_size')}, "
    f"pads=2 * {_EACH.format('padding')}, ceil_mode=int(ceil_mode)"
)
_POOL = "lambda x, kernel_size, stride=None, padding=0, ceil_mode=False"

OPERATORS: dict[str, OperatorSource] = {
    **{kind.lower(): f'lambda *xs: node("{kind}", *xs)' for kind in _PLAIN.split()},
    **{name: f'lambda x, y: node("{name.title()}", x, y)' for name in ("add", "sub", "div")},
    "maximum": 'lambda x, y: node("Max", x, y)',
    "minimum": 'lambda x, y: node("Min", x, y)',
    "fmod": 'lambda x, y: node("Mod", x, y, fmod=1)',
    "elu": 'lambda x, alpha=1.0: node("Elu", x, alpha=alpha)',
    "celu": 'lambda x, alpha=1.0: node("Celu", x, alpha=alpha)',
    "leaky_relu": 'lambda x, negative_slope=0.01: node("LeakyRelu", x, alpha=negative_slope)',
    "hardsigmoid": 'lambda x: node("HardSigmoid", x, alpha=1 / 6)',
    "softmax": 'lambda x, axis=-1: node("Softmax", x, axis=axis)',
    "log_softmax": 'lambda x, dim: node("LogSoftmax", x, axis=dim)',
    "logsumexp": (
        'lambda x, axis=None, keepdim=False: node("ReduceLogSumExp", x, '
        "None if axis is None else np.atleast_1d(axis), keepdims=int(keepdim))"
    ),
    **{
        name: f'lambda x, dim=None, keepdim=False: node("Reduce{kind}", x, {_AXES}, '
        "keepdims=int(keepdim))"
        for name, kind in _REDUCTIONS.items()
    },
    "cumsum": 'lambda x, dim: node("CumSum", x, np.array(dim))',
    "topk": (
        'lambda x, k, dim=-1, largest=True, sorted=True: node("TopK", x, np.array([k]), outputs=2, '
        "axis=dim, largest=int(largest), sorted=int(sorted))"
    ),
    "layer_norm": (
        'lambda x, weight, bias, eps=1e-5: node("LayerNormalization", x, weight, bias, '
        "axis=-weight.ndim, epsilon=eps)"
    ),
    "instance_norm": (
        'lambda x, weight, bias, eps=1e-5: node("InstanceNormalization", x, weight, bias, '
        "epsilon=eps)"
    ),
    **dict.fromkeys(
        ("conv1d", "conv2d", "conv3d"),
        'lambda x, weight, bias, stride=1, padding=0, dilation=1, groups=1: node("Conv", x, '
        f"weight, bias, strides={_EACH.format('stride')}, dilations={_EACH.format('dilation')}, "
        'group=groups, **({"auto_pad": "SAME_UPPER"} if padding == "same" else '
        f"{{'pads': 2 * {_EACH.format('padding')}}}))",
    ),
    **dict.fromkeys(("max_pool1d", "max_pool2d"), f'{_POOL}: node("MaxPool", x, {_WINDOW})'),
    "index_select": 'lambda x, index, dim: node("Gather", x, index, axis=dim)',
    "gather": 'lambda x, index, dim: node("GatherElements", x, index, axis=dim)',
    "tril": 'lambda x, diagonal=0: node("Trilu", x, np.array(diagonal), upper=0)',
    "triu": 'lambda x, diagonal=0: node("Trilu", x, np.array(diagonal))',
    "cat": 'lambda *tensors, dim=0: node("Concat", *tensors, axis=dim)',
}


def _needs(*names: str) -> Limit:
    return lambda call: next(
        (f"ONNX's {call.op} needs a {name}" for name in names if name not in call.arguments), None
    )


def _attribute_limit(call: Call) -> str | None:
    return "ONNX holds this operator's constants in float32" if call.dtype == "float64" else None


LIMITS: dict[str, Limit] = {
    **dict.fromkeys(("elu", "selu", "leaky_relu", "hardsigmoid", "hardswish"), _attribute_limit),
    **dict.fromkeys(("add", "sub"), only(alpha=[1])),
    **dict.fromkeys(("amax", "amin"), defines("the axis is empty")),
    "celu": either(defines("alpha is 0"), _attribute_limit),
    "div": only(rounding_mode=[None]),
    "layer_norm": either(_needs("weight"), _attribute_limit),
    "instance_norm": either(_needs("weight", "bias"), _attribute_limit),
    **dict.fromkeys(("max_pool1d", "max_pool2d"), only(dilation=[1], return_indices=[False])),
}
