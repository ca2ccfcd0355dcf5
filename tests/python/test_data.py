"""The shapes and types that a series may have."""

import ngrc
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import fit, noise, wire


class Frame:
    """What numpy sees of a data frame."""

    def __init__(self, values):
        self.values, self.shape = values, values.shape

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __getitem__(self, rows):
        return Frame(self.values[rows])


LAYOUTS = {
    "integers": lambda x: x.astype(np.int16),
    "float16": lambda x: x.astype(np.float16),
    "float32": lambda x: x.astype(np.float32),
    "objects": lambda x: x.astype(object),
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, 1)[:, ::2],
    "backwards": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "big-endian": lambda x: x.astype(">f8"),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(x.shape),
    "packed records": lambda x: np.rec.fromarrays([x.astype("f4"), x], "f4,f8")["f1"].view(np.ndarray),
    "masked": np.ma.array,
    "frame": Frame,
}


def results(x):
    model = fit(wire(3, alpha=1e9), x)
    return np.concatenate([model(x), model.forecast(x, horizon=9)])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_bits_and_is_not_changed(layout):
    x = np.round(9 * noise(300, 3))
    given = LAYOUTS[layout](x.copy())
    assert_array_equal(results(given), results(x), strict=True)
    assert_array_equal(np.asarray(given), x)


def test_a_memory_map_is_read(x, tmp_path):
    np.save(tmp_path / "x.npy", x)
    assert_array_equal(results(np.load(tmp_path / "x.npy", mmap_mode="r")), results(x))


def test_a_list_of_lists_is_rows_and_a_list_of_arrays_or_frames_is_series(model, x):
    expected = model.forecast(x, horizon=5)
    assert_array_equal(model.forecast(x.tolist(), horizon=5), expected, strict=True)
    assert_array_equal(model.forecast([Frame(x), x], horizon=5), [expected] * 2, strict=True)


@pytest.mark.parametrize("shape", [(50,), (50, 1), (1, 50, 1), (4, 50, 1)])
def test_a_result_has_as_many_axes_as_its_history(shape):
    assert fit(wire(1), noise(200)).forecast(noise(*shape), horizon=50).shape == shape


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (list, ValueError, r"np\.stack\(warmup_inputs\).*\[:, None\]"),
        (lambda x: [x, x[1:]], ValueError, "differ in shape"),
        (lambda x: [[1, 2, 3], [4, 5]], ValueError, "rectangular"),
        (lambda x: x + 0j, TypeError, "real numbers"),
        (lambda x: x.astype(str), TypeError, "real numbers"),
        (lambda x: [[1, None, 3]] * 2, TypeError, "None"),
        (lambda x: [[1, 10**400, 3]] * 2, ValueError, "too large"),
        (lambda x: x[:0] + 0j, TypeError, "real numbers"),
        (lambda x: x.T, ValueError, "transposed"),
        (lambda x: x[:, :2], ValueError, "2 channels.*3 channels"),
        (lambda x: x[None, None], ValueError, "shape"),
        (lambda x: x[None][:0], ValueError, "no series"),
        (lambda x: 1.0, ValueError, "shape"),
        (lambda x: x[:1], ValueError, "1 row.*last 2"),
        (lambda x: np.ma.masked_equal(x, x[-2, 1]), ValueError, "row 998, channel 1"),
        (lambda x: np.r_[x, [[0, 0, np.inf]]], ValueError, "inf at series 0, row 1000, channel 2"),
    ],
)
def test_a_bad_history_is_refused_by_name(model, x, spoil, error, message):
    with pytest.raises(error, match=message) as caught:
        model.forecast(spoil(x), horizon=5)
    assert "warmup_inputs" in str(caught.value)


def test_rows_that_a_forecast_does_not_use_may_hold_nan(model, x):
    assert_array_equal(model.forecast(np.r_[x * np.nan, x[-2:]], horizon=5), model.forecast(x, horizon=5))


def test_the_state_does_not_follow_later_writes_to_the_input(x):
    layer, last = ngrc.NGReservoir(3), x[-1].copy()
    layer(x)
    x.fill(0)
    assert_array_equal(layer.get_state()[0, 0], last)
