"""Jacobians against finite differences; spectra, fixed points and equations against closed forms."""

import re

import ngrc
import numpy as np
import pytest
from ngrc import NGRC
from numpy.testing import assert_allclose

SPECTRUM, SPECTRUM_ERROR = np.array([0.906, 0, -14.572]), (0.03, 0.02, 0.15)
HENON_X = (-0.7 + np.array([-1, 1]) * np.sqrt(0.49 + 5.6)) / 2.8
HENON_POINTS = np.outer(HENON_X, [1, 0.3])


def lorenz_points(rho=28.0):
    side = np.sqrt(8 / 3 * (rho - 1))
    return np.array([[-side, -side, rho - 1], [0, 0, 0], [side, side, rho - 1]])


def differences(function, rows, taps, step=1e-6):
    """The derivatives of ``function(rows)`` by each column of each of the rows ``taps``."""
    nudges = step * np.eye(rows.size).reshape(*rows.shape, *rows.shape)[taps].reshape(-1, *rows.shape)
    return np.array([(function(rows + nudge) - function(rows - nudge)) / (2 * step) for nudge in nudges]).T


def logistic(r, rows=200):
    x = [0.3]
    for _ in range(rows - 1):
        x.append(r * x[-1] * (1 - x[-1]))
    return np.array(x)[:, None]


def evaluate(text, rows):
    """What printed equations give for the row after each of ``rows``, which have one tap."""
    source = re.sub(r"x(\d+)\[t\]", r"rows[:, \1]", text.replace("^", "**"))
    return np.array([eval(line.split(" = ")[1], {"rows": rows}) for line in source.splitlines()]).T


@pytest.fixture(scope="module")
def lorenz():
    return NGRC().fit(ngrc.lorenz(6000)[0])


@pytest.fixture(scope="module")
def noisy():
    series = ngrc.lorenz(4000)[0]
    return NGRC().fit(series + 0.01 * series.std(0) * np.random.default_rng(0).standard_normal(series.shape))


@pytest.fixture(scope="module")
def henon():
    return NGRC().fit(ngrc.henon(2000)[0])


@pytest.fixture(scope="module")
def family():
    """The logistic map, with its parameter as a driver."""
    values = (3.6, 3.7, 3.8, 3.9)
    return NGRC(1, 1, 3, 0.0).fit([logistic(r) for r in values], drivers=[np.full((200, 1), r) for r in values])


@pytest.fixture(scope="module")
def warped():
    """A skewed series: an exponential of the logistic map, with a noisy gain."""
    x = np.zeros(1500)
    for t, shock in enumerate(np.random.default_rng(0).standard_normal(1499)):
        x[t + 1] = 0.9 * x[t] + 0.4 * shock
    skewed = np.exp(3 * logistic(3.9, 1500)[:, 0] ** 3) * np.exp(0.05 * x)
    model = NGRC(k=2, s=1).fit(skewed)
    assert "log(" in model.feature_names_[0] or "sqrt(" in model.feature_names_[0]
    return model, skewed


@pytest.mark.parametrize("driver_lag", [0, 1])
def test_jacobians_match_finite_differences(driver_lag):
    random = np.random.default_rng(1)
    x, u = random.normal(5, [1, 3], (300, 2)), random.normal(-2, [2, 0.5, 1], (301, 3))
    model = NGRC(3, 2, 2, 1e-3, driver_lag=driver_lag).fit(x, drivers=u[:-1])
    x, u = x[-8:], u[-9:]

    def step(x, u):
        return model.forecast(1, history=x, history_drivers=u[:-1], drivers=u[-1:])[0]

    given, taps = {"drivers": u[-1], "history_drivers": u[:-1]}, np.array([-1, -3, -5])
    assert_allclose(model.jacobian(x, **given), differences(lambda x: step(x, u), x, taps), atol=1e-7)
    by_drivers = differences(lambda u: step(x, u), u, taps - driver_lag)
    assert_allclose(model.jacobian(x, wrt="drivers", **given), by_drivers, atol=1e-7)


@pytest.mark.parametrize("driver_lag", [0, 1])
def test_jacobian_of_an_inference_matches_finite_differences(driver_lag):
    x, u, y = np.hsplit(ngrc.lorenz(300)[0], 3)
    model = NGRC(2, 3, 2, 1e-3, driver_lag=driver_lag).fit(x, y, drivers=u)
    x, u, taps = x[-6:], u[-6:], np.array([-1, -4])
    by_taps = differences(lambda x: model.predict(x, drivers=u)[-1], x, taps)
    by_drivers = differences(lambda u: model.predict(x, drivers=u)[-1], u, taps - driver_lag)
    assert_allclose(model.jacobian(x, history_drivers=u), by_taps, atol=1e-6)
    assert_allclose(model.jacobian(x, history_drivers=u, wrt="drivers"), by_drivers, atol=1e-6)


def test_a_warp_is_differentiated_and_undone(warped):
    model, series = warped
    for end in (100, 101, 102):
        history = series[end - 2 : end, None]
        expected = differences(lambda rows: model.forecast(1, history=rows)[0], history, [-1, -2])
        assert_allclose(model.jacobian(history), expected, rtol=1e-5, atol=1e-7)
    points = model.fixed_points()
    assert abs(points - np.exp(3 * (1 - 1 / 3.9) ** 3)).min() < 0.1 * series.std()
    for point in points:
        assert_allclose(model.forecast(1, history=np.array([point, point]))[0], point, rtol=1e-7)


def test_henon_has_its_own_jacobian_for_each_of_a_batch(henon):
    batch = ngrc.henon(12)[0].reshape(4, 3, 2)
    assert_allclose(henon.jacobian(batch), [[[-2.8 * x, 1], [0.3, 0]] for x in batch[:, -1, 0]], atol=1e-10)


def test_lorenz_gives_its_spectrum_and_fixed_points(lorenz):
    assert (abs(lorenz.lyapunov_spectrum(0.02) - SPECTRUM) < SPECTRUM_ERROR).all()
    assert_allclose(lorenz.fixed_points(), lorenz_points(), atol=1e-4)


def test_noisy_lorenz_gives_no_invented_fixed_points(noisy):
    gaps = np.linalg.norm(noisy.fixed_points()[:, None] - lorenz_points(), axis=2)
    assert gaps.min(0)[[0, 2]].max() < 0.3 and gaps.min(1).max() < 2
    assert noisy.lyapunov_spectrum(0.02, count=1)[0] == pytest.approx(0.906, abs=0.08)


def test_roots_that_a_high_degree_invents_are_left_out():
    """This model has several more roots within half a deviation of the attractor."""
    model = NGRC(1, 1, 16, 1e-14).fit(ngrc.lorenz(20_000)[0, ::5])
    assert_allclose(model.fixed_points(), lorenz_points(), atol=0.2)


def test_a_far_fixed_point_is_given_only_when_asked_for():
    model = NGRC(1, 1, 1, 0.0).fit(100 * (1 - 0.99 ** np.arange(50)))
    assert model.fixed_points().shape == (0, 1)
    assert_allclose(model.fixed_points(within=10), [[100]])


def test_a_local_model_has_equations_and_refuses_the_rest():
    rows = [np.random.default_rng(0).uniform(0.2, 0.8, 12)]
    for _ in range(100):
        rows.append(3.9 * (0.9 * rows[-1] * (1 - rows[-1]) + 0.1 * np.roll(rows[-1] * (1 - rows[-1]), 1)))
    model = NGRC(1, 1, 2, 0.0, neighbors=1).fit(np.array(rows))
    assert model.equations() == "x[i][t+1] = 0.39*x[i-1][t] + 3.51*x[i][t] - 0.39*x[i-1][t]^2 - 3.51*x[i][t]^2"
    for call in (model.fixed_points, model.lyapunov_spectrum, lambda: model.jacobian(np.array(rows))):
        with pytest.raises(ValueError, match="local model"):
            call()


def test_henon_picks_its_own_degree(henon):
    assert (henon.k_, henon.p_) == (1, 2)


def test_henon_is_found_exactly(henon):
    assert henon.equations() == "x0[t+1] = 1 + x1[t] - 1.4*x0[t]^2\nx1[t+1] = 0.3*x0[t]"
    assert_allclose(henon.fixed_points(), HENON_POINTS, atol=1e-8)
    spectrum = henon.lyapunov_spectrum()
    assert spectrum[0] == pytest.approx(0.419, abs=0.01) and spectrum.sum() == pytest.approx(np.log(0.3))


def test_delay_taps_give_a_spectrum_with_a_warning():
    model = NGRC(2, 1, 2, 0.0).fit(ngrc.henon(500)[0, :, 0])
    with pytest.warns(UserWarning, match="spurious"):
        assert_allclose(model.lyapunov_spectrum(steps=20_000), [0.419, -1.623], atol=0.01)
    assert_allclose(model.fixed_points(), HENON_POINTS[:, :1], atol=1e-8)
    assert model.equations(["x"]) == "x[t+1] = 1 + 0.3*x[t-1] - 1.4*x[t]^2"


def test_a_linear_spectrum_is_that_of_the_companion_matrix():
    x = list(np.random.default_rng(0).standard_normal(4))
    for _ in range(60):
        x.append(1 + 0.5 * x[-1] - 0.6 * x[-4])
    model = NGRC(2, 3, 1, 0.0).fit(np.array(x))
    expected = np.sort(np.log(abs(np.roots([1, -0.5, 0, 0, 0.6]))))[::-1] / 0.5
    with pytest.warns(UserWarning, match="spurious"):
        assert_allclose(model.lyapunov_spectrum(0.5, steps=5000, count=4), expected, atol=2e-3)
    assert_allclose(model.fixed_points(), [[1 / 1.1]])


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0.0), (1e9, 0.0), (1.0, 1e4)])
def test_units_change_nothing(scale, offset):
    model = NGRC(1, 1, 2, 0.0).fit(ngrc.henon(500)[0] * [scale, 1] + offset)
    assert_allclose((model.fixed_points() - offset) / [scale, 1], HENON_POINTS, atol=1e-7)
    assert model.lyapunov_spectrum(steps=1000).sum() == pytest.approx(np.log(0.3))
    assert "*x1[t]^2" not in model.equations() and "x0[t]*x1[t]" not in model.equations()


def test_a_parameter_is_given_by_value(family):
    assert family.equations(["x", "r"]) == "x[t+1] = x[t]*r[t+1] - x[t]^2*r[t+1]"
    assert family.equations(drivers=3.75) == "x0[t+1] = 3.75*x0[t] - 3.75*x0[t]^2"
    assert_allclose(family.fixed_points(drivers=3.75)[-1], 1 - 1 / 3.75)
    assert_allclose(family.jacobian([0.2], drivers=3.75), [[3.75 * 0.6]])
    assert_allclose(family.jacobian([0.2], drivers=3.75, wrt="drivers"), [[0.16]])
    # The orbit of period two has the multiplier 4 + 2r - r².
    assert_allclose(family.lyapunov_spectrum(drivers=3.2, steps=2000), np.log(0.16) / 2, rtol=1e-6)


def test_six_values_of_rho_teach_one_between_them():
    values, rho = (24, 26, 28, 30, 32, 34), 29.0
    series = [ngrc.lorenz(1000, rho=value, x0=(-5, 5, 20), discard=100)[0] for value in values]
    model = NGRC().fit(series, drivers=[np.full((1000, 1), value) for value in values])
    truth, held = ngrc.lorenz(700, rho=rho)[0], np.full((700, 1), rho)
    forecast = model.forecast(500, history=truth[:200], history_drivers=held[:200], drivers=held)
    assert ngrc.valid_prediction_time(forecast, truth[200:]) == 500
    assert_allclose(model.fixed_points(drivers=rho), lorenz_points(rho), atol=0.01)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-6])
def test_printed_equations_keep_to_their_tolerance(lorenz, tolerance):
    rows = ngrc.lorenz(500, seed=3)[0]
    text, exact = lorenz.equations(tolerance=tolerance), lorenz.predict(rows)[1:]
    assert (abs(evaluate(text, rows[:-1]) - exact) < tolerance * np.diff(rows, axis=0).std(0)).all()
    assert text.count("[t]") < lorenz.equations(tolerance=tolerance / 100).count("[t]")


def test_equations_take_the_names_of_the_training_columns():
    model = NGRC(1, 1, 2, 0.0).fit(ngrc.henon(100)[0])
    model._labels["columns"] = ["a", 7]
    assert model.equations().splitlines()[1] == "7[t+1] = 0.3*a[t]"


def test_a_constant_channel_stays_put():
    model = NGRC(1, 1, 2, 0.0).fit(np.c_[ngrc.henon(300)[0], np.full(300, 7.0)])
    assert_allclose(model.fixed_points(), np.c_[HENON_POINTS, [7, 7]], atol=1e-8)
    assert model.equations().splitlines()[2] == "x2[t+1] = x2[t]"


def test_a_trend_has_no_fixed_point():
    assert NGRC(1, 1, 1, 0.0).fit(np.arange(50.0)).fixed_points().shape == (0, 1)


def test_what_cannot_be_served_is_refused(henon, family):
    x = ngrc.henon(200)[0]
    inference, growth = NGRC(1, 1, 2, 0.0).fit(x[:, 0], x[:, 1]), NGRC(1, 1, 1, 0.0).fit(1.1 ** np.arange(50))
    conserved = NGRC(1, 1, 1, 0.0).fit([np.c_[c + 0.5 ** np.arange(20), np.full(20, c)] for c in (0.0, 1.0)])
    for call, message in [
        (lambda: henon.jacobian(x, wrt="weights"), "wrt must be"),
        (lambda: henon.jacobian(x, wrt="drivers"), "fitted with drivers"),
        (lambda: henon.jacobian(x[:, :1]), "history"),
        (lambda: henon.jacobian(x, drivers=1.0), "without drivers"),
        (lambda: henon.lyapunov_spectrum(0), "dt must be"),
        (lambda: henon.lyapunov_spectrum(count=3), "count must be"),
        (lambda: henon.fixed_points(drivers=1.0), "without drivers"),
        (lambda: henon.fixed_points(within=0), "within must be"),
        (lambda: henon.equations(["x"]), "names must"),
        (lambda: henon.equations(tolerance=-1), "tolerance must be"),
        (family.fixed_points, "pass drivers"),
        (lambda: family.lyapunov_spectrum(drivers=np.nan), "finite"),
        (lambda: family.jacobian([0.2], drivers=[1, 2]), "one value for each"),
        (inference.lyapunov_spectrum, "infers y"),
        (lambda: inference.jacobian([np.nan]), "without NaN"),
        (growth.lyapunov_spectrum, "diverged"),
        (conserved.fixed_points, "a line or a surface"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(ngrc.NotFittedError):
        NGRC().equations()
    with pytest.raises(MemoryError):
        henon.lyapunov_spectrum(steps=2**62)
