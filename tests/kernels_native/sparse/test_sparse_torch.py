"""The sparse operators on torch tensors: formats, 16-bit floats, gradients and export."""

import pytest

from opcheck.kernels_native import sparse_any, sparse_isnan, sparse_max, sparse_min, sparse_sum

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

DEFINITIONS = {sparse_sum: torch.sum, sparse_max: torch.amax, sparse_min: torch.amin}
FORMS = ["coo", "duplicates", "hybrid", "csr", "csc", "batched csr", "batched csc"]


def example(form, dtype=torch.float64):
    """A tensor with ties, a stored zero that ties with absent ones, and full and empty slices."""
    rows = torch.tensor([[2, 9, 2, -1], [0, 0, 0, 0], [-3, -1, -4, -1], [-2, 0, 9, 0]], dtype=dtype)
    values = rows if form in ("csr", "csc") else torch.stack([rows, -rows.T])
    if form == "hybrid":
        x = values.to_sparse(2)
    elif form[-3:] in ("csr", "csc"):
        x = values.to_sparse(layout=getattr(torch, f"sparse_{form[-3:]}"))
    else:
        x = values.to_sparse()
    x.values()[x.values().abs() == 9] = 0
    if form == "duplicates":
        indices = torch.cat([x.indices().flip(1), x.indices()], 1)
        parts = torch.cat([x.values().flip(0) - 5, torch.full_like(x.values(), 5)])
        x = torch.sparse_coo_tensor(indices, parts, x.shape)
    return x


def pattern_of(x):
    x = x.detach().clone()
    (x._values() if x.layout == torch.sparse_coo else x.values()).fill_(1)
    return x.to_dense() != 0


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("function", DEFINITIONS)
@pytest.mark.parametrize(
    ("axis", "keepdim", "dense_output"),
    [
        (None, False, False),
        (-1, False, False),
        (0, True, False),
        (-2, True, True),
        ((0, 1), True, False),
    ],
)
def test_value_and_gradient_are_the_dense_ones_on_the_pattern(
    form, function, axis, keepdim, dense_output
):
    x = example(form).requires_grad_()
    dense = x.detach().to_dense().requires_grad_()
    expected = DEFINITIONS[function](dense, () if axis is None else axis, keepdim)
    got = function(x, axis=axis, keepdim=keepdim, dense_output=dense_output)
    assert got.is_sparse != (dense_output or got.ndim == 0)
    torch.testing.assert_close(got.to_dense(), expected, rtol=0, atol=0)

    cotangent = torch.arange(1.0, expected.numel() + 1, dtype=x.dtype).reshape(expected.shape)
    (gradient,) = torch.autograd.grad(got.to_dense(), x, cotangent)
    assert gradient.layout == x.layout
    wanted = torch.autograd.grad(expected, dense, cotangent)[0] * pattern_of(x)
    torch.testing.assert_close(gradient.to_dense(), wanted)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.complex64])
def test_gradients_reach_the_values_that_a_tensor_was_built_from(dtype):
    values = torch.tensor([1, 2, 3], dtype=dtype, requires_grad=True)
    x = torch.sparse_coo_tensor([[1, 0, 1], [0, 0, 0]], values, (2, 2))
    sparse_sum(x, axis=1, dense_output=True).backward(torch.tensor([5, 7], dtype=dtype))
    assert values.grad.tolist() == [7, 5, 7]


def test_a_vast_tensor_has_a_gradient():
    last = 10**9 - 1
    x = torch.sparse_coo_tensor([[5, 5, last], [0, last, 3]], [1.0, 2.0, -4.0], (10**9, 10**9))
    result = sparse_max(x.requires_grad_(), axis=1)
    assert result.values().tolist() == [2, 0]
    (result.values() * 3).sum().backward()
    assert x.grad.coalesce().values().tolist() == [0, 3, 0]


def test_the_gradient_of_an_extreme_at_nan_is_nan():
    x = torch.tensor([[1, torch.nan], [2, 3]]).to_sparse().requires_grad_()
    sparse_min(x, axis=1, dense_output=True).sum().backward()
    assert x.grad.to_dense()[0].isnan().all()
    assert x.grad.to_dense()[1].tolist() == [1, 0]


@pytest.mark.parametrize("form", FORMS)
def test_isnan_and_any_give_bools_without_a_gradient(form):
    x = example(form)
    (x._values() if x.is_sparse else x.values()).view(-1)[0] = torch.nan
    dense = x.to_dense()
    marks, found = sparse_isnan(x.requires_grad_()), sparse_any(x, axis=-1)
    assert marks.layout == x.layout
    assert torch.equal(marks.to_dense(), dense.isnan())
    assert torch.equal(found.to_dense(), dense.any(-1))
    assert not marks.requires_grad
    assert not found.requires_grad


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_duplicates_of_16_bit_floats_round_as_the_dtype_does(dtype):
    generator = torch.Generator().manual_seed(0)
    bits = torch.randint(-(2**15), 2**15, (2, 20000), generator=generator, dtype=torch.int16)
    # Half of the pairs are close in size, so that they round, cancel and overflow.
    bits[1, ::2] = bits[0, ::2] ^ (bits[1, ::2] & -31745)
    a, b = bits.view(dtype)
    x = torch.sparse_coo_tensor(torch.arange(20000).repeat(2)[None], torch.cat([a, b]))
    got = sparse_sum(x, axis=(), dense_output=True)
    torch.testing.assert_close(got, a + b, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_sums_accumulate_wide(dtype):
    assert sparse_sum(torch.ones(4096, 1, dtype=dtype).to_sparse(), axis=0).to_dense() == 4096


def test_a_tensor_of_rank_zero_reduces():
    x = torch.sparse_coo_tensor(torch.empty(0, 2), [-1.0, -2.0], ()).requires_grad_()
    result = sparse_max(x)
    result.backward()
    assert (result.item(), x.grad.to_dense().item()) == (-3, 1)


def test_malformed_tensors_are_refused():
    stray = torch.sparse_coo_tensor([[0, -1]], [1.0, 2.0], (3,), check_invariants=False)
    with pytest.raises(ValueError, match="sparse_sum: x has index -1 on axis 0"):
        sparse_sum(stray)
    pointers, columns = [[0, 1, 2], [0, 5, 2]], [[0, 1], [0, 1]]
    broken = torch.sparse_csr_tensor(
        pointers, columns, torch.ones(2, 2), (2, 2, 2), check_invariants=False
    )
    with pytest.raises(ValueError, match=r"indptr that falls from 5 to 2 after position \[1, 1\]"):
        sparse_max(broken, axis=0)
    with pytest.raises(TypeError, match=r"x has layout torch\.strided"):
        sparse_isnan(torch.ones(2))


def test_a_false_claim_to_be_coalesced_is_not_believed():
    x = torch.sparse_coo_tensor(
        [[0, 0]], [1.0, 2.0], (1,), is_coalesced=True, check_invariants=False
    )
    assert sparse_max(x) == 3


class AllOperators(torch.nn.Module):
    def forward(self, x):
        return (
            sparse_sum(x, axis=0),
            sparse_max(x, axis=-1, keepdim=True, dense_output=True),
            sparse_min(x),
            sparse_any(x, axis=(0,)),
            sparse_isnan(x),
        )


@pytest.mark.parametrize("form", ["duplicates", "csr", "batched csr"])
def test_an_exported_graph_holds_the_operators_and_serves_other_values(form):
    program = torch.export.export(AllOperators(), (example(form),))
    calls = [node for node in program.graph.nodes if "opcheck.sparse_" in str(node.target)]
    assert len(calls) == 5
    x = (example(form) * -2).requires_grad_()
    static, eager = program.module()(x), AllOperators()(x)
    for node, got, expected in zip(calls, static, eager, strict=True):
        traced = node.meta["val"]
        assert (traced.shape, traced.dtype, traced.layout) == (got.shape, got.dtype, got.layout)
        assert torch.equal(got.to_dense(), expected.to_dense())
    got, expected = (torch.autograd.grad(y[1].sum(), x)[0].to_dense() for y in (static, eager))
    assert torch.equal(got, expected)


def test_the_registration_passes_torchs_own_checks():
    x = example("coo").requires_grad_()
    sparse_sum(x)
    # torch's other two checks cannot take sparse tensors.
    checks = ("test_autograd_registration", "test_faketensor")
    outcome = torch.library.opcheck(
        torch.ops.opcheck.sparse_max.default, (x, [1], False, True), test_utils=checks
    )
    assert set(outcome.values()) == {"SUCCESS"}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("function", DEFINITIONS)
@pytest.mark.parametrize(("axis", "keepdim"), [(None, False), (-1, False), (0, True)])
@pytest.mark.parametrize("dense_output", [True, False])
def test_a_second_derivative_is_the_dense_one_on_the_pattern(
    form, function, axis, keepdim, dense_output
):
    x = example(form).requires_grad_()
    dense = x.detach().to_dense().requires_grad_()
    direction = torch.arange(1.0, dense.numel() + 1, dtype=x.dtype).view(x.shape) * pattern_of(x)

    def along_direction(result, leaf, direction):
        (gradient,) = torch.autograd.grad((result.to_dense() ** 3).sum(), leaf, create_graph=True)
        return torch.autograd.grad(gradient, leaf, direction)[0].to_dense() * pattern_of(x)

    result = function(x, axis=axis, keepdim=keepdim, dense_output=dense_output)
    expected = DEFINITIONS[function](dense, () if axis is None else axis, keepdim)
    sparse_direction = direction.sparse_mask(x.detach().coalesce() if x.is_sparse else x.detach())
    torch.testing.assert_close(
        along_direction(result, x, sparse_direction), along_direction(expected, dense, direction)
    )


@pytest.mark.parametrize("function", DEFINITIONS)
def test_hessians_reach_the_dense_tensor_that_a_sparse_one_was_made_from(function):
    def ours(x):
        return (function(x.to_sparse(), axis=1, dense_output=True) ** 3).sum()

    def definition(x):
        return (DEFINITIONS[function](x, 1) ** 3).sum()

    x = torch.tensor([[2.0, 2, -1], [-3, 5, -3]])
    functional = torch.autograd.functional
    torch.testing.assert_close(functional.hessian(ours, x), functional.hessian(definition, x))
    torch.testing.assert_close(functional.hvp(ours, x, x), functional.hvp(definition, x, x))
    torch.testing.assert_close(torch.func.grad(ours)(x), torch.func.grad(definition)(x))
    with pytest.raises((NotImplementedError, RuntimeError)):
        torch.func.jvp(ours, (x,), (x,))


@pytest.mark.parametrize("function", DEFINITIONS)
@pytest.mark.parametrize("strides", [(0, 0), (0, 1), (9, 1), (1, 3)])
def test_a_cotangent_of_any_strides_is_read_as_its_values_and_left_unchanged(function, strides):
    x = example("duplicates").requires_grad_()
    memory = torch.arange(20.0, dtype=x.dtype)
    cotangent = memory.as_strided((2, 4), strides, 1)
    got, expected = (
        torch.autograd.grad(function(x, axis=1, dense_output=True), x, given)[0].to_dense()
        for given in (cotangent, cotangent.contiguous())
    )
    assert torch.equal(got, expected)
    assert memory.tolist() == list(range(20))
