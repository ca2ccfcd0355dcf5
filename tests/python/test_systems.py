"""The data generators, against independent integrators and their own equations."""

import _thread
import threading

import ngrc
import numpy as np
import pytest
from ngrc import double_scroll, henon, kuramoto_sivashinsky, lorenz, lorenz96, mackey_glass, narma, rossler

CHANNELS = {
    lorenz: 3,
    rossler: 3,
    henon: 2,
    mackey_glass: 1,
    double_scroll: 3,
    lorenz96: 40,
    kuramoto_sivashinsky: 64,
    narma: 2,
}


def solve(slope, start, span, **options):
    integrate = pytest.importorskip("scipy.integrate")
    return integrate.solve_ivp(slope, span, start, **{"method": "DOP853", "rtol": 1e-12, "atol": 1e-12} | options)


def step_error(data, slope, dt):
    """The largest error of a row, given the one before, in standard deviations. All rows are solved at once."""
    shape = data[:-1].T.shape
    ends = solve(lambda _, x: np.ravel(slope(x.reshape(shape))), data[:-1].T.ravel(), (0, dt), t_eval=[dt]).y
    return np.abs(ends.reshape(shape).T - data[1:]).max() / data.std()


def lorenz_slope(sigma=10, rho=28, beta=8 / 3):
    return lambda s: np.array([sigma * (s[1] - s[0]), s[0] * (rho - s[2]) - s[1], s[0] * s[1] - beta * s[2]])


def rossler_slope(a=0.2, b=0.2, c=5.7):
    return lambda s: [-s[1] - s[2], s[0] + a * s[1], b + s[2] * (s[0] - c)]


def double_scroll_slope(r1=1.2, r2=3.44, r4=0.193, beta=11.6, ir=2.25e-5):
    def slope(s):
        across = (s[0] - s[1]) / r2 + 2 * ir * np.sinh(beta * (s[0] - s[1]))
        return [s[0] / r1 - across, across - s[2], s[1] - r4 * s[2]]

    return slope


def lorenz96_slope(forcing=8, sites=40):
    return lambda x: (np.roll(x, -1, 0) - np.roll(x, 2, 0)) * np.roll(x, 1, 0) - x + forcing


@pytest.mark.parametrize("system", CHANNELS)
def test_shape_seed_and_discard(system):
    assert getattr(ngrc.datasets, system.__name__) is system
    options = {"perturb": 0.01} if system in (henon, mackey_glass) else {}
    data = system(30, discard=0, **options)
    assert data.shape == (1, 30, CHANNELS[system])
    assert data.dtype == np.float64
    assert np.array_equal(system(10, discard=15, seed=np.random.default_rng(0), **options), data[:, 15:25])
    assert not np.array_equal(system(30, discard=0, seed=1, **options), data)


@pytest.mark.parametrize(
    ("system", "slope", "dt", "settings", "tolerance"),
    [
        (lorenz, lorenz_slope, 0.02, {}, 2e-4),
        (rossler, rossler_slope, 0.05, {}, 1e-6),
        (rossler, rossler_slope, 0.777, {"a": 0.1, "b": 0.15, "c": 9}, 1e-5),
        (double_scroll, double_scroll_slope, 0.25, {}, 1e-7),
        (double_scroll, double_scroll_slope, 0.1, {"r1": 1.3, "r2": 3.5, "r4": 0.2, "beta": 11, "ir": 3e-5}, 1e-7),
        (lorenz96, lorenz96_slope, 0.01, {}, 1e-5),
        (lorenz96, lorenz96_slope, 0.05, {"forcing": 40, "sites": 5}, 1e-5),
    ],
)
def test_flows_follow_their_equations(system, slope, dt, settings, tolerance):
    data = (system(1000, dt=dt, **settings) if settings else system(1000))[0]
    assert step_error(data, slope(**settings), dt) < tolerance


def test_lorenz_is_one_runge_kutta_step_to_the_bit():
    slope, x = lorenz_slope(), 1 + 0.01 * np.random.default_rng(0).standard_normal(3)
    for row in lorenz(500, discard=0)[0]:
        assert np.array_equal(row, x)
        a = slope(x)
        b = slope(x + 0.01 * a)
        c = slope(x + 0.01 * b)
        x = x + 0.02 / 6 * (a + 2 * b + 2 * c + slope(x + 0.02 * c))


def test_double_scroll_visits_both_scrolls():
    assert 0.3 < (double_scroll(10_000)[0, :, 0] > 0).mean() < 0.7


def test_lorenz96_has_its_known_climate_from_the_first_row():
    data = lorenz96(10_000)[0]
    assert (data.mean(), data.std()) == pytest.approx((2.35, 3.64), abs=0.1)
    assert data[0].std() > 2


def test_henon_follows_its_map():
    x, y = henon(1000, a=1.3, b=0.25)[0].T
    np.testing.assert_allclose([x[1:], y[1:]], [1 - 1.3 * x[:-1] ** 2 + y[:-1], 0.25 * x[:-1]], rtol=0, atol=1e-15)


@pytest.mark.parametrize(
    "settings", [{}, {"tau": 23.37, "dt": 0.77, "x0": 0.5}, {"tau": 2, "beta": 2, "gamma": 1, "n": 9.65, "dt": 0.004}]
)
def test_mackey_glass_matches_the_method_of_steps(settings):
    tau, beta, gamma, n, dt, x0 = (
        {"tau": 17, "beta": 0.2, "gamma": 0.1, "n": 10, "dt": 1, "x0": 1.2} | settings
    ).values()
    pieces = [lambda _: np.array([x0])]

    def slope(t, x):
        past = pieces[-1](t - tau)
        return beta * past / (1 + past**n) - gamma * x

    for start in tau * np.arange(10):
        pieces.append(solve(slope, pieces[-1](start), (start, start + tau), dense_output=True).sol)
    truth = [pieces[1 + int(t / tau)](t) for t in dt * np.arange(int(10 * tau / dt))]
    assert np.abs(mackey_glass(len(truth), discard=0, **settings)[0] - truth).max() < 1e-7


@pytest.mark.parametrize(("settings", "length", "dt"), [({}, 22, 0.25), ({"sites": 75, "length": 30, "dt": 1}, 30, 1)])
def test_kuramoto_sivashinsky_follows_its_equation(settings, length, dt):
    data = kuramoto_sivashinsky(100, **settings)[0]
    sites = data.shape[1]
    ik = 2j * np.pi * np.fft.rfftfreq(sites, length / sites)[:, None]

    def slope(u):
        spectrum = np.fft.rfft(u, axis=0)
        return np.fft.irfft(-(ik**2 + ik**4) * spectrum, sites, 0) - u * np.fft.irfft(ik * spectrum, sites, 0)

    assert step_error(data, slope, dt) < 1e-5


@pytest.mark.parametrize("sites", [8, 9])
def test_few_sites_sample_the_resolved_field(sites):
    angle = 2 * np.pi * np.arange(8 * sites) / (8 * sites)
    x0 = np.sin(angle) + 0.3 * np.cos(4 * angle)
    fine = kuramoto_sivashinsky(40, n_grid=8 * sites, x0=x0, perturb=0, discard=0)
    coarse = kuramoto_sivashinsky(40, sites=sites, x0=x0[::8], perturb=0, discard=0)
    assert np.abs(coarse - fine[..., ::8]).max() < 1e-5


def test_kuramoto_sivashinsky_stays_on_its_attractor():
    data = kuramoto_sivashinsky(2000, dt=5, discard=50)[0]
    assert np.abs(data).max() < 4
    assert 1 < data[-500:].std() < 1.4
    assert np.abs(data.mean(axis=1)).max() < 1e-12


@pytest.mark.parametrize("settings", [{}, {"order": 30, "alpha": 0.2, "beta": 0.004, "gamma": 1.4, "delta": 0.001}])
def test_narma_obeys_its_equation_and_stays_bounded(settings):
    m, alpha, beta, gamma, delta = (
        {"order": 10, "alpha": 0.3, "beta": 0.05, "gamma": 1.5, "delta": 0.1} | settings
    ).values()
    # Long enough for the plain recurrence to run away many times.
    u, y = narma(1_000_000, **settings)[0].T
    last, total = y[m - 1 : -1], np.convolve(y[:-1], np.ones(m), "valid")
    expected = alpha * last + beta * last * total + gamma * u[m - 1 : -1] * u[:-m] + delta
    assert np.abs(y[m:] - expected).max() < 1e-14
    assert y.max() < 2
    assert (u.min(), u.mean(), u.max(), u.std()) == pytest.approx((0, 0.25, 0.5, 0.5 / 12**0.5), abs=1e-3)


@pytest.mark.parametrize(
    ("system", "settings", "error", "text"),
    [
        (lorenz, {"dt": 0}, ValueError, "dt must be positive"),
        (lorenz, {"dt": 1}, ValueError, "not finite at step"),
        (lorenz, {"rho": "28"}, TypeError, "rho must be a number"),
        (lorenz, {"seed": -1}, ValueError, "seed must be"),
        (rossler, {"x0": (1, 2)}, ValueError, "x0 must hold 3"),
        (rossler, {"x0": (1, 2, np.nan)}, ValueError, "x0 must be finite"),
        (rossler, {"dt": 1e300}, ValueError, "lower dt"),
        (henon, {"a": 3}, ValueError, "not finite at step"),
        (mackey_glass, {"tau": 0}, ValueError, "tau must be positive"),
        (mackey_glass, {"x0": -1}, ValueError, "x0 must not be negative"),
        (double_scroll, {"r1": 0}, ValueError, "r1 must be positive"),
        (double_scroll, {"x0": (5, 0, 0)}, ValueError, "check x0"),
        (lorenz96, {"sites": 3}, ValueError, "sites must be at least 4"),
        (lorenz96, {"sites": 10**15}, MemoryError, "sites"),
        (kuramoto_sivashinsky, {"sites": 10**15}, MemoryError, "sites"),
        (kuramoto_sivashinsky, {"length": -1}, ValueError, "length must be positive"),
        (kuramoto_sivashinsky, {"sites": 32, "n_grid": 16}, ValueError, "pass only one"),
        (kuramoto_sivashinsky, {"x0": np.zeros(5)}, ValueError, "x0 must hold 64"),
        (kuramoto_sivashinsky, {"perturb": 1e6}, ValueError, "not finite at step"),
        (narma, {"order": 0}, ValueError, "order must be at least 1"),
        (narma, {"order": 2**62}, MemoryError, "order"),
        (narma, {"order": 20}, ValueError, "keeps running away"),
        (narma, {"alpha": 1.01, "beta": 0}, ValueError, "alpha must be between"),
        (narma, {"input_low": 1}, ValueError, "input_low must not exceed"),
    ],
)
def test_bad_settings_are_refused(system, settings, error, text):
    with pytest.raises(error, match=text):
        system(10, **settings)


@pytest.mark.parametrize("system", CHANNELS)
def test_bad_lengths_are_refused(system):
    with pytest.raises(ValueError, match="must be at least 1"):
        system(0)
    with pytest.raises(MemoryError):
        system(2**62)


@pytest.mark.parametrize(
    ("system", "settings"),
    [
        (henon, {"discard": 10**12}),
        (rossler, {"dt": 9e4}),
        (mackey_glass, {"dt": 5e5}),
        (kuramoto_sivashinsky, {"dt": 5e5}),
        (narma, {"order": 300_000, "beta": 0}),
    ],
)
def test_a_long_run_can_be_interrupted(system, settings):
    timer = threading.Timer(0.05, _thread.interrupt_main)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            system(10, **settings)
    finally:
        timer.cancel()
