"""The preset, on a small tree in Paddle's layout."""

import pytest

from opcheck.cli.gate.kernels.check import KernelCheck
from opcheck.cli.gate.presets.paddle.sources.cpp import definitions

CPU, GPU = "paddle/phi/kernels/cpu/", "paddle/phi/kernels/gpu/"
FUNCTORS = "paddle/phi/kernels/funcs/activation_functor.h"
OPS, BACKWARD = "paddle/phi/ops/yaml/ops.yaml", "paddle/phi/ops/yaml/backward.yaml"
SPARSE, API_INFO = "paddle/phi/kernels/sparse/cpu/", "paddle/phi/ops/yaml/python_api_info.yaml"
MATH, DECORATORS = "python/paddle/tensor/math.py", "python/paddle/utils/decorators.py"


def kernel(name, device="CPU", dtypes="float, double", body="Run(x, out);"):
    function = name.title().replace("_", "") + "Kernel"
    return (
        f'#include "paddle/phi/kernels/{name}_kernel.h"\n'
        "namespace phi {\ntemplate <typename T, typename Context>\n"
        f"void {function}(const Context& ctx, const DenseTensor& x, DenseTensor* out) {{\n"
        f"  {body}\n}}\n}}  // namespace phi\n\n"
        f"PD_REGISTER_KERNEL({name}, {device}, ALL_LAYOUT, phi::{function},\n    {dtypes}) {{}}\n"
    )


def declared(name, func=None, backward=True):
    return (
        f"- op : {name}\n  args : (Tensor x)\n  output : Tensor(out)\n"
        f"  infer_meta :\n    func : {name.title()}InferMeta\n"
        f"  kernel :\n    func : {func or name}\n" + f"  backward : {name}_grad\n" * backward + "\n"
    )


def gradient(name):
    return (
        f"- backward_op : {name}_grad\n  forward : {name} (Tensor x) -> Tensor(out)\n"
        f"  args : (Tensor x, Tensor out_grad)\n  kernel :\n    func : {name}_grad\n\n"
    )


NAMES = ("i0e", "i1", "tanh", "logsigmoid", "sin", "shuffle", "scramble")
TREE = {
    "opcheck.toml": 'preset = "paddle"\n',
    OPS: "".join(map(declared, NAMES)),
    BACKWARD: "".join(map(gradient, NAMES)),
    "paddle/phi/ops/yaml/sparse_ops.yaml": declared(
        "sum", "sum_coo{sparse_coo -> sparse_coo},\n           sum_csr{sparse_csr -> sparse_csr}"
    ),
    "paddle/phi/infermeta/unary.cc": "void I1InferMeta() { a(); }\nvoid I0EInferMeta() { b(); }\n",
    "paddle/phi/kernels/i0e_kernel.h": "template <typename T>\nvoid I0EKernel(T x);\n",
    f"{CPU}i0e_kernel.cc": kernel("i0e"),
    f"{GPU}i0e_kernel.cu": kernel("i0e", "GPU"),
    f"{CPU}i0e_grad_kernel.cc": kernel("i0e_grad"),
    f"{CPU}i1_kernel.cc": kernel("i1"),
    f"{GPU}i1_kernel.cu": kernel("i1", "GPU", "float, double, phi::dtype::float16"),
    f"{CPU}shuffle_kernel.cc": kernel("shuffle"),
    f"{CPU}scramble_kernel.cc": kernel("scramble"),
    f"{SPARSE}reduce.cc": kernel("sum_coo"),
    API_INFO: "- op : rotate\n  name : [paddle.turn, paddle.Tensor.turn]\n  x : [input]\n",
    FUNCTORS: """\
namespace phi::funcs {
template <typename T> inline HOSTDEVICE T Softplus(T x) { return log1p(exp(x)); }
template <typename T> struct TanhFunctor : Base<T> { T operator()(T x) { return tanh(x); } };
template <typename T> struct SinFunctor : Base<T> { T operator()(T x) { return sin(x); } };
template <typename T> struct LogSigmoidFunctor { T operator()(T x) { return -Softplus(-x); } };
}
""",
    f"{CPU}activation_kernel.cc": f"""\
#include "{FUNCTORS}"
#define DEFINE_ACTIVATION(name, functor) \\
  template <typename T> void name##Kernel(T x) {{ funcs::functor<T>()(x); }}
DEFINE_ACTIVATION(Tanh, TanhFunctor)
DEFINE_ACTIVATION(Sin, SinFunctor)
DEFINE_ACTIVATION(LogSigmoid, LogSigmoidFunctor)
#define REGISTER_ACTIVATION(name, func) \\
  PD_REGISTER_KERNEL(name, CPU, ALL_LAYOUT, phi::func, float, double) {{}}
REGISTER_ACTIVATION(tanh, TanhKernel)
REGISTER_ACTIVATION(sin, SinKernel)
REGISTER_ACTIVATION(logsigmoid, LogSigmoidKernel)
""",
    # The star imports go round in a circle, as Paddle's do.
    "python/paddle/__init__.py": "from .tensor import *\nfrom .tensor.math import i0e, i1, sin\n",
    "python/paddle/tensor/__init__.py": "from .. import *\nfrom .math import *\n",
    DECORATORS: "def alias(f):\n    def call(*args):\n        return f(*args)\n    return call\n",
    MATH: '''\
import paddle
from paddle import _C_ops
from ..utils.decorators import alias

def _checked(x):
    return x

def i0e(x, name=None):
    """The scaled Bessel function."""
    return _C_ops.i0e(x)

def i1(x, name=None):
    return _C_ops.i1(_checked(x))

def sin(x):
    return _C_ops.sin(x)

def sinc(x):
    return paddle.sin(x) / x

def mix(x):
    return _C_ops.shuffle(x)

@alias
def gather(x, index):
    return _C_ops.gather(x, index)
''',
}


@pytest.fixture
def checkout(project):
    project.git("rm", "-rq", "kernels", "spec.py")
    for path, text in TREE.items():
        project.write(path, text)
    project.make_base()
    return project


@pytest.fixture
def due(monkeypatch):
    """The operators that would be run, in place of running them."""
    ops = []
    monkeypatch.setattr(
        KernelCheck, "check_all", lambda _, items, __: ops.extend(i.kernel.op for i in items)
    )
    return ops


def both(*names):
    """A function is held to its base, and judged by its spec."""
    return sorted([*names, *(f"paddle.{name}" for name in names)])


LOG_SIGMOID = ["log_sigmoid", "paddle.nn.functional.log_sigmoid"]


@pytest.mark.parametrize(
    ("path", "old", "new", "ops"),
    [
        (f"{CPU}i0e_kernel.cc", "Run(", "Walk(", both("i0e")),
        (f"{GPU}i0e_kernel.cu", "// namespace", "// of namespace", both("i0e")),
        (f"{CPU}i0e_grad_kernel.cc", "Run(", "Walk(", both("i0e")),
        (f"{CPU}shuffle_kernel.cc", "Run(", "Walk(", ["paddle.mix"]),
        (f"{SPARSE}reduce.cc", "Run(", "Walk(", ["paddle.sparse.sum", "sparse_sum"]),
        (FUNCTORS, "tanh(x)", "x", both("tanh")),
        (FUNCTORS, "log1p(", "log(1 + ", LOG_SIGMOID),
        (FUNCTORS, "sin(x)", "x", both("sin")),
        (f"{CPU}activation_kernel.cc", "Tanh, TanhFunctor", "Tanh, SinFunctor", both("tanh")),
        (f"{CPU}activation_kernel.cc", "()(x)", "()(-x)", [*LOG_SIGMOID, *both("sin", "tanh")]),
        ("paddle/phi/infermeta/unary.cc", "a();", "", both("i1")),
        (OPS, "I0EInferMeta", "UnchangedInferMeta", both("i0e")),
        (OPS, "- op : i1\n", "# A comment.\n- op: i1\n", []),
        (BACKWARD, "func : tanh_grad", "func : sin_grad", both("tanh")),
        (API_INFO, "[input]", "[data]", ["paddle.turn"]),
        (MATH, "_C_ops.i0e(x)", "_C_ops.i0(x)", both("i0e")),
        (MATH, "_C_ops.sin(x)", "x", both("sin")),
        (MATH, "    return x\n", "    return -x\n", ["paddle.i1"]),
        (MATH, "@alias\n", "", ["paddle.gather"]),
        (DECORATORS, "f(*args)", "f(args)", ["paddle.gather"]),
        (MATH, "The scaled", "A scaled", []),
        ("python/paddle/__init__.py", "i0e, i1,", "i1 as i0e, i1,", ["paddle.i0e"]),
    ],
)
def test_a_change_selects_the_functions_that_it_reaches(checkout, due, path, old, new, ops):
    checkout.replace(path, old, new)
    assert (checkout.gate().status, sorted(due)) == (0, sorted(ops))


def test_a_helper_of_many_functions_is_run_through_a_few(checkout, due):
    checkout.append(MATH, "".join(f"def f{n}(x):\n    return _checked(x)\n" for n in range(40)))
    checkout.make_base()
    checkout.replace(MATH, "    return x\n", "    return -x\n")
    (line,) = checkout.gate().step("preset").lines
    assert len(due) == 3
    assert line.startswith("Of the 41 functions that use paddle.tensor.math._checked")


def test_a_removed_function_is_for_review(checkout, due):
    checkout.replace(MATH, "def mix(", "def _mix(")
    outcome = checkout.gate()
    assert outcome.verdict == (0, "REVIEW")
    assert "This change removes paddle.mix, paddle.tensor.mix." in outcome.result.loosenings


@pytest.mark.parametrize(
    ("path", "notice"),
    [
        (f"{CPU}scramble_kernel.cc", "Nothing checks scramble, which changed"),
        (f"{CPU}odd.cc", f"No operator was found for the change to {CPU}odd.cc"),
        (MATH, f"No operator was found for the change to {MATH}"),
        ("paddle/fluid/operators/old_op.cc", "No operator was found"),
    ],
)
def test_a_changed_kernel_that_nothing_checks_is_for_review(checkout, path, notice):
    added = "import missing\n" if path == MATH else "void Helper() {}\n"
    checkout.write(path, TREE.get(path, "") + added)
    outcome = checkout.gate()
    assert (outcome.verdict, outcome.judged) == ((0, "REVIEW"), [])
    assert notice in outcome.notices
    assert "nothing to check" not in outcome.text
    assert "not checked in full" in outcome.result.summary


def warnings(outcome):
    return sorted((f.rule, f.path, f.line) for f in outcome.result.findings)


def test_a_dropped_dtype_is_for_review_and_sets_the_twins_apart(checkout, due):
    path = f"{CPU}i0e_kernel.cc"
    checkout.replace(path, "float, double", "float")
    outcome = checkout.gate()
    assert outcome.verdict == (0, "REVIEW")
    assert "The CPU kernel i0e is no longer registered for float64." in outcome.notices
    assert warnings(outcome) == [("dtype-dropped", path, 9), ("dtypes-differ", path, 9)]
    assert "i0e is registered for float64 only on the GPU" in outcome.text


def test_a_dtype_dropped_from_a_macro_is_lost_to_each_of_its_kernels(checkout, due):
    checkout.replace(f"{CPU}activation_kernel.cc", "float, double", "double")
    assert checkout.gate().notices.count("no longer registered for float32") == 3


def test_a_moved_registration_and_an_old_difference_are_no_findings(checkout, due):
    checkout.git("mv", f"{GPU}i1_kernel.cu", f"{GPU}bessel_kernel.cu")
    outcome = checkout.gate()
    assert (outcome.result.loosenings, warnings(outcome)) == ((), [])
    assert "As at the base, i1 is registered for float16 only on the GPU." in outcome.text


def test_a_new_operator_needs_a_test_a_backward_and_a_spec(checkout, due):
    checkout.append(OPS, declared("twice", backward=False))
    checkout.write(f"{CPU}twice_kernel.cc", kernel("twice"))
    line = TREE[OPS].count("\n") + 1
    rules = ("operator-no-backward", "operator-no-spec", "operator-untested")
    assert warnings(checkout.gate()) == [(rule, OPS, line) for rule in rules]

    checkout.write(OPS, TREE[OPS] + declared("twice"))
    assert "no backward.yaml declares twice_grad" in checkout.gate().text

    checkout.append(BACKWARD, gradient("twice"))
    checkout.write("test/legacy_test/test_twice_op.py", "")
    checkout.append("python/paddle/__init__.py", "from ._C_ops import twice\n")
    checkout.write("spec.py", checkout.git("show", "main~:spec.py"))
    checkout.append("opcheck.toml", 'specs = ["spec.py"]\n')
    assert (warnings(checkout.gate()), due) == ([], ["paddle.twice", "twice"])


def test_a_new_operator_in_python_alone_needs_no_backward(checkout, due):
    checkout.append(
        MATH, "def twice(x):\n    return _helper(x)\ndef _helper(x):\n    return x + x\n"
    )
    checkout.append("python/paddle/tensor/__init__.py", "from .math import twice\n")
    outcome = checkout.gate()
    assert [rule for rule, *_ in warnings(outcome)] == ["operator-no-spec", "operator-untested"]


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [(OPS, "- op : [", "ops.yaml is not YAML"), (MATH, "def (", "math.py is not valid Python")],
)
def test_a_source_that_cannot_be_read_is_an_error(checkout, path, text, message):
    checkout.append(path, text)
    outcome = checkout.gate()
    assert outcome.status == 2
    assert message in outcome.step("preset").summary


def test_the_preset_outside_a_paddle_checkout_is_an_error(project):
    project.write("opcheck.toml", 'preset = "paddle"\n')
    assert "there is no paddle/phi" in project.gate().step("preset").summary


def test_registrations_are_read_through_branches_macros_and_comments():
    source = b"""\xef\xbb\xbf#define TYPES float, ::phi::dtype::complex<double>\r
void f(
#if A
  int a) { g("}", '{', 1'000);
#else
  long a) { // }
#endif
}
// PD_REGISTER_KERNEL(gone, CPU, ALL_LAYOUT, K, float) {}
#ifdef PADDLE_WITH_HIP
PD_REGISTER_KERNEL(a, GPU, ALL_LAYOUT, phi::K, int, /* bool, */ int64_t) { Set(1, 2); }
#else
PD_REGISTER_KERNEL(a, GPU, ALL_LAYOUT, phi::K<X, Y>, TYPES) {}
#endif
#define AGAIN(x) AGAIN(x) AGAIN(x)
PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE(b, STRIDED, phi::K) {}
AGAIN(1)
"""
    found = [one.registration for one in definitions(source) if one.registration]
    assert [(r.kernel, r.device, r.dtypes, r.line) for r in found] == [
        ("a", "GPU", {"int32", "int64"}, 11),
        ("a", "GPU", {"float32", "complex128"}, 13),
        ("b", "ALL_BACKEND", None, 16),
    ]
