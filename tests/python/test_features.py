import itertools

import ngrc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import features, noise

pytestmark = pytest.mark.kernels


def test_columns_are_the_constant_then_the_taps_then_the_monomials():
    assert ngrc.NGReservoir(2)([[2, 3], [5, 7]])[1].tolist() == [1, 5, 7, 2, 3, 25, 35, 10, 15, 49, 14, 21, 4, 6, 9]


@pytest.mark.parametrize("channels", [1, 2, 5])
def test_every_option_matches_itertools(channels):
    x = noise(2, 70, channels)
    for options in itertools.product((1, 2, 3), (1, 3), (1, 2, 3), *[(False, True)] * 3):
        layer, expected = ngrc.NGReservoir(channels, *options), features(x, *options)
        assert (layer.feature_dim, layer.warmup_length) == (expected.shape[2], (options[0] - 1) * options[1])
        assert_allclose(layer(x), expected, rtol=1e-14, err_msg=repr(layer))


@pytest.mark.parametrize("seed", range(40))
def test_random_taps_degrees_and_shapes_match_itertools_whole_and_in_chunks(seed):
    random = np.random.default_rng(seed)
    x = noise(random.choice([1, 2, 7, 33]), random.choice([1, 31, 127, 128, 257]), random.integers(1, 4))
    options = {"taps": random.permutation(50)[: random.integers(1, 4)], "degrees": random.permutation(4)[:2] + 1}
    layer = ngrc.NGReservoir(x.shape[2], **options)
    whole, state = layer(x), layer.get_state()
    assert_allclose(whole, features(x, **options), rtol=1e-14)
    layer.reset_state()
    chunks = np.split(x, np.sort(random.integers(0, x.shape[1], 4)), axis=1)
    assert_array_equal(np.concatenate([layer(chunk) for chunk in chunks], 1), whole)
    assert_array_equal(layer.get_state(), state)


def test_each_name_evaluates_to_its_column():
    x, layer = noise(9, 2), ngrc.NGReservoir(2, k=2, s=3, p=3, cumulative=True)
    variables = {"x0": x[:, 0], "x1": x[:, 1], "t": 8}
    assert_allclose([eval(name.replace("^", "**"), variables) for name in layer.feature_names()], layer(x)[8])


def test_the_state_is_the_last_rows_oldest_first_and_can_be_restored():
    x, layer = noise(2, 20, 3), ngrc.NGReservoir(3, k=3, s=2)
    assert layer.get_state() is None
    whole = layer(x)
    assert_array_equal(layer.get_state(), x[:, -4:])
    layer.set_state(x[:, 6:10])
    layer.get_state().fill(0)
    assert_array_equal(layer(x[:, 10:]), whole[:, 10:])


def test_a_new_batch_size_starts_afresh():
    x, layer = noise(3, 20, 2), ngrc.NGReservoir(2)
    assert_array_equal(layer(x)[:2], layer(x[:2]))


def test_a_huge_basis_gives_a_warning():
    with pytest.warns(UserWarning, match="10,000"):
        assert ngrc.NGReservoirLayer(20, k=2, p=3).feature_dim == 1 + 40 + 11480
