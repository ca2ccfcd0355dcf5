import ngrc
import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose
from oracles import features, fit, lorenz, noise, ridge, wire

pytestmark = pytest.mark.kernels


def measured(rows, seed=0):
    return lorenz(rows, seed) + 0.01 * noise(rows, 3, seed=seed)


def with_outlier(row):
    x = measured(6000)
    x[row] = 1e4
    return x


def assert_exact(series, alpha=1e-6, bias=True, solver="auto", **options):
    """The fit is the ridge solution, in the norm of the objective. Gives its report."""
    series = series if isinstance(series, list) else [series]
    model = fit(wire(series[0].shape[1], alpha, bias, solver, **options), series)
    readout, lag = model.layers[-1], model.warmup_length
    rows = np.concatenate([features(x, **options)[lag:-1] for x in series])
    targets = np.concatenate([x[lag + 1 :] for x in series])
    weight, intercept = ridge(rows, targets, alpha, bias)

    def size(values, weight):
        return np.hypot(norm(values, axis=0), alpha**0.5 * norm(weight, axis=1))

    residual, gap = rows @ weight.T + intercept - targets, readout.weight - weight
    rounding = 1e-14 * norm(np.abs(rows) @ np.abs(weight.T) + np.abs(intercept), axis=0)
    error = size(rows @ gap.T + (readout.bias - intercept), gap)
    assert (error <= 2e-6 * size(residual, weight) + rounding).all(), readout.report
    assert readout.report.rows == len(rows)
    assert_allclose(readout.report.rmse, np.sqrt(np.mean(residual**2)), 1e-2, rounding.max() / len(rows) ** 0.5)
    return readout.report


HARD = {
    "a large offset": lambda: (measured(3000) + 1e4, {}),
    "unequal units": lambda: (measured(3000) * [1e-4, 1, 1e4], {}),
    "a repeated channel": lambda: (measured(3000)[:, [0, 1, 1]], {}),
    "a constant channel": lambda: (measured(3000) * [1, 0, 1] + [0, 3, 0], {}),
    "clean data": lambda: (lorenz(3000), {"alpha": 1e-12}),
    "fewer rows than features": lambda: (measured(12), {}),
    "one row": lambda: (measured(3), {}),
    "many very short series": lambda: ([noise(4 + i % 5, 2, seed=i) for i in range(400)], {"k": 3}),
    "an outlier first": lambda: (with_outlier(0), {"k": 3}),
    "an outlier last": lambda: (with_outlier(-2), {"k": 3}),
    "no bias": lambda: (measured(3000) + 2, {"bias": False, "include_constant": False, "alpha": 3.0}),
    "a strong penalty": lambda: (measured(3000) + 2, {"alpha": 1e3}),
    "uneven taps": lambda: (measured(3000), {"taps": (0, 1, 42)}),
    "even taps out of order": lambda: (measured(3000), {"taps": (4, 2, 0)}),
    "even taps that start late": lambda: (measured(9000), {"taps": (3, 5, 7)}),
    "a long series": lambda: (measured(40_000), {"k": 3, "s": 5}),
    "a long cubic series": lambda: (measured(20_000)[:, :1], {"k": 5, "s": 2, "p": 3, "cumulative": True}),
    "many long series": lambda: ([measured(1500, seed) for seed in range(9)], {"k": 3, "s": 2}),
    "long and short series": lambda: ([measured(rows, rows) for rows in (9000, 9, 10, 4001, 70)], {"k": 3, "s": 4}),
}


@pytest.mark.parametrize("solver", ["auto", "qr"])
@pytest.mark.parametrize("case", HARD)
def test_the_fit_is_the_exact_ridge_solution(case, solver):
    series, options = HARD[case]()
    assert_exact(series, solver=solver, **options)


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_fit_exactly(seed):
    random = np.random.default_rng(seed)
    channels, k, s, p = random.integers(1, [4, 4, 6, 4])
    lengths = k * s + random.choice([1, 17, 127, 128, 257, 2500], random.integers(1, 5))
    flags = dict(zip(("bias", "cumulative", "include_constant", "include_linear"), random.random(4) < 0.5, strict=True))
    series = [noise(rows, channels, seed=rows) + random.choice([0, 3]) for rows in lengths]
    assert_exact(
        series,
        10 ** random.uniform(-9, 0),
        bool(flags.pop("bias")),
        k=k,
        s=s,
        p=p,
        **{n: bool(v) for n, v in flags.items()},
    )


@pytest.mark.parametrize("lengths", [[20_000], [900] * 12, [9000, 14, 15, 26, 27, 4001]])
@pytest.mark.parametrize("options", [{"k": 3, "s": 6}, {"taps": (3, 5, 7)}, {"k": 4, "p": 3, "cumulative": True}])
def test_moments_shared_between_even_taps_are_exact_with_no_refinement(lengths, options):
    series = [noise(rows, 2, seed=seed) for seed, rows in enumerate(lengths)]
    # A second pass would repair wrong moments, and so hide them.
    assert assert_exact(series, **options).passes == 1


def test_the_solver_climbs_only_as_far_as_the_data_demands():
    assert assert_exact(noise(3000, 3), include_constant=False).method == "cholesky"
    assert assert_exact(lorenz(3000)).method == "cg"
    assert assert_exact(lorenz(3000), 1e-20, k=3, include_constant=False).method == "qr"


def test_cholesky_alone_says_when_it_is_not_enough():
    with pytest.raises(ValueError, match='use solver="auto"'):
        fit(wire(3, 1e-20, solver="cholesky", k=3), lorenz(3000))


def test_with_no_penalty_exactly_dependent_columns_get_no_weight():
    base, targets = np.round(64 * noise(500, 2)), noise(500, 2, seed=1)
    rows = np.c_[base, base[:, 0], base.sum(1), np.zeros(500), np.full(500, 7)]
    inp, readout = ngrc.reservoir_input(6), ngrc.CGReadoutLayer(6, 2, alpha=0)
    ngrc.ESNTrainer(ngrc.ESNModel(inp, readout(inp))).fit(rows[:0], rows, targets)
    plain = np.c_[base, np.ones(500)]
    assert_allclose(readout(rows), plain @ np.linalg.lstsq(plain, targets, rcond=None)[0], atol=1e-12)
    assert (readout.report.rank, readout.weight.any(0).sum()) == (3, 2)


def test_a_batch_fits_as_the_list_of_its_series_and_a_refit_starts_afresh(model):
    batch = noise(5, 300, 3)
    ngrc.ESNTrainer(model).fit((batch[:, :1],), (batch[:, 1:-1],), {"next": batch[:, 2:]})
    assert_allclose(model.layers[-1].weight, fit(wire(3), list(batch)).layers[-1].weight, atol=1e-7)
