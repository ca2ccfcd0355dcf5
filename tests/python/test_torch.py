import copy

import ngrc
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import features, noise

torch = pytest.importorskip("torch")
NGReservoir = pytest.importorskip("ngrc.torch").NGReservoir

OPTIONS = [
    {},
    {"k": 1, "p": 4},
    {"p": 1},
    {"s": 3, "p": 3, "cumulative": True},
    {"taps": (9, 2), "include_linear": False},
]


@pytest.mark.parametrize("name", ["jvp", "hessian"])
def test_higher_derivatives_are_refused(name):
    with pytest.raises(RuntimeError, match="create_graph=True"):
        getattr(torch.autograd.functional, name)(lambda x: NGReservoir(1)(x).sum(), torch.ones(1))


def test_an_array_is_named():
    with pytest.raises(TypeError, match="a numpy array"):
        NGReservoir(1)(torch.ones(3).numpy())


@pytest.mark.parametrize("zeros", [0, 0.5, 1])
@pytest.mark.parametrize("options", OPTIONS)
def test_gradients_match_finite_differences(options, zeros):
    x = noise(2, 5, 2) * (abs(noise(2, 5, 2, seed=1)) > zeros)
    assert torch.autograd.gradcheck(lambda x: NGReservoir(2, **options)(x), torch.tensor(x, requires_grad=True))


@pytest.mark.kernels
@pytest.mark.parametrize("options", OPTIONS)
def test_the_gradient_of_long_series_matches_a_complex_step(options):
    x, direction = noise(3, 700, 2), noise(3, 700, 2, seed=1)
    tensor, stepped = torch.tensor(x, requires_grad=True), features(x + 1e-30j * direction, **options)
    upstream, result = noise(*stepped.shape, seed=2), NGReservoir(2, **options)(tensor)
    result.backward(torch.tensor(upstream))
    assert_allclose(result.detach().numpy(), stepped.real, atol=1e-14)
    assert_allclose((tensor.grad.numpy() * direction).sum(), (stepped.imag * upstream).sum() * 1e30, 1e-10)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_the_result_and_the_gradient_have_the_dtype_of_the_input(dtype):
    x = torch.tensor([2, 3], dtype=dtype, requires_grad=True)
    result = NGReservoir(1, k=1)(x)
    result.sum().backward()
    assert (result.dtype, result.tolist(), x.grad.dtype, x.grad.tolist()) == (
        dtype,
        [[1, 2, 4], [1, 3, 9]],
        dtype,
        [5, 7],
    )


def test_chunks_carry_the_buffer_but_not_its_gradient():
    x, module = torch.tensor(noise(2, 20, 2), requires_grad=True), NGReservoir(2, k=3)
    module(x[:, :10])
    rest = copy.deepcopy(module)(x[:, 10:])
    assert torch.equal(rest, NGReservoir(2, k=3)(x)[:, 10:])
    rest.sum().backward()
    assert not x.grad[:, :10].any()
    assert x.grad[:, 10:].all()


def test_a_checkpoint_with_other_settings_is_refused():
    with pytest.raises(ValueError, match="s=3"):
        NGReservoir(2).load_state_dict(NGReservoir(2, s=3).state_dict())


def test_the_plain_layer_reads_tensors_and_points_here_for_gradients(x):
    assert_array_equal(ngrc.NGReservoir(3)(torch.tensor(x)), ngrc.NGReservoir(3)(x))
    with pytest.raises(TypeError, match=r"ngrc\.torch\.NGReservoir"):
        ngrc.NGReservoir(3)(torch.tensor(x, requires_grad=True))


def test_the_plain_layer_names_an_input_that_numpy_cannot_read():
    for tensor in torch.ones(3, dtype=torch.bfloat16), [torch.ones((), requires_grad=True)]:
        with pytest.raises(TypeError, match="cannot read the input"):
            ngrc.NGReservoir(1)(tensor)
