from dataclasses import replace

import pytest

from opcheck.conformance import Case, Expected, Gradient, Output, Spec, check


def shapes(draw):
    for shape in ((5, 19), (4, 16), (1, 7), (2, 3, 4, 5)):
        yield Case((draw.values(shape), draw.values(shape)))


def near(what, exact):
    return Expected(what, exact, scale=1.0, standard=4, tight=4)


def gradient(case, weights):
    x, w = (array.astype(float) for array in case.arrays)
    return [
        near("gradient of x", 2 * x * w * weights[0]),
        near("gradient of w", x * x * weights[0]),
    ]


PRODUCT = Spec(
    name="product",
    summary="x²·w",
    arguments=("x", "w"),
    dtypes=("float32",),
    families=(shapes,),
    outputs=lambda case: [Output(case.arrays[0].shape, case.arrays[0].dtype.name)],
    reference=lambda case: [near("output", case.arrays[0].astype(float) ** 2 * case.arrays[1])],
    gradient=Gradient(reference=gradient),
    in_place=True,
)


@pytest.fixture
def product():
    return PRODUCT


@pytest.fixture
def judge():
    """Judges a kernel of x²·w. Its four cases are packed, so all else is the engine's doing."""

    def judge(kernel, spec=PRODUCT, **options):
        defaults = {"backend": "torch", "devices": "cpu", "level": "quick", "jobs": 1}
        return check(spec, kernel, **(defaults | options))

    return judge


@pytest.fixture
def against(judge):
    """Judges a kernel against a formula, on the first of these shapes as its example."""
    torch = pytest.importorskip("torch")
    from opcheck.conformance import from_formula

    def against(kernel, formula, arguments=1, shapes=((4, 64),), ranges=None, **options):
        example = torch.linspace(0.5, 2, 4 * 64).view(shapes[0])
        spec = from_formula(formula, tuple(example + i for i in range(arguments)), ranges=ranges)

        def few(draw):
            for shape in shapes:
                arrays = (draw.uniform(shape, 0.5, 2) + i for i in range(arguments))
                case = spec.admit(Case(tuple(x.astype(draw.dtype) for x in arrays)))
                yield replace(case, may_refuse=shape != shapes[0])

        return judge(kernel, replace(spec, families=(few,)), **options)

    return against
