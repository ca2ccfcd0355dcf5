"""What NGRC refuses, and what a refusal leaves behind."""

import copy
import pickle

import ngrc
import numpy as np
import pytest
from ngrc import NGRC
from numpy.testing import assert_array_equal
from oracles import lorenz, noise

X, U = lorenz(200), noise(200, 1)
INFINITE = np.where(np.arange(200)[:, None] == 199, np.inf, X)


def plain(**options):
    return NGRC(**{"k": 2, "s": 1, "p": 2, "alpha": 1e-3, **options})


REFUSALS = [
    ("k", lambda m: plain(k=0).fit(X)),
    ("k", lambda m: plain(k=[]).fit(X)),
    ("k", lambda m: plain(k=1.5).fit(X)),
    ("k", lambda m: plain(k=None).fit(X)),
    ("k", lambda m: plain(k=2**62, s=2**62).fit(X)),
    ("s", lambda m: plain(s="best").fit(X)),
    ("p", lambda m: plain(p=True).fit(X)),
    ("alpha", lambda m: plain(alpha=[1, -1]).fit(X)),
    ("alpha", lambda m: plain(alpha=np.nan).fit(X)),
    ("driver_lag", lambda m: plain(driver_lag=2).fit(X)),
    ("device", lambda m: plain(device="tpu").fit(X)),
    ("progress", lambda m: plain(progress="loud").fit(X)),
    ("transposed", lambda m: m.fit(X.T)),
    ("series.*row 199", lambda m: m.fit(INFINITE)),
    ("series", lambda m: m.fit(X * np.nan)),
    ("series", lambda m: m.fit([])),
    ("series", lambda m: m.fit(np.empty((0, 9, 3)))),
    ("series", lambda m: m.fit(X[:, :0])),
    ("1-D", lambda m: m.fit([X[:, 0], X[:, 1]])),
    ("y", lambda m: m.fit(X, U[1:])),
    ("drivers", lambda m: m.fit(X, drivers=U[1:])),
    ("sample_weight", lambda m: m.fit(X, sample_weight=U)),
    ("sample_weight", lambda m: m.fit(X, sample_weight=X**2)),
    ("sample_weight", lambda m: m.fit(X, sample_weight=np.ones(3))),
    ("weight", lambda m: m.fit(X, sample_weight=np.zeros(200))),
    ("forgetting", lambda m: m.partial_fit(X, forgetting=0)),
    ("forgetting", lambda m: m.partial_fit(X, forgetting=1.1)),
    ("chunk", lambda m: m.partial_fit(X[:, :2])),
    ("chunk", lambda m: m.partial_fit(INFINITE)),
    ("chunk", lambda m: m.partial_fit([X, X])),
    ("horizon", lambda m: m.forecast(0)),
    ("history", lambda m: m.forecast(1, history=X[:1])),
    ("history", lambda m: m.forecast(1, history=X[:, :2])),
    ("history", lambda m: m.forecast(1, history=X * np.nan)),
    ("history", lambda m: m.forecast(1, history=np.empty((0, 9, 3)))),
    ("history.*row 199", lambda m: m.forecast(1, history=INFINITE)),
    ("history_drivers", lambda m: m.forecast(1, history_drivers=U)),
    ("without drivers", lambda m: m.forecast(1, drivers=U)),
    ("on_divergence", lambda m: m.forecast(1, on_divergence="clip")),
    ("coverage", lambda m: m.forecast_interval(1, coverage=90)),
    ("horizon", lambda m: m.backtest(X, 200)),
    ("series", lambda m: m.predict(INFINITE)),
    ("series", lambda m: m.score(X[:2])),
    ("one series", lambda m: m.stream(np.stack([X, X]))),
    ("drivers", lambda m: plain().fit(X, drivers=U).forecast(5)),
    ("drivers", lambda m: plain().fit(X, drivers=U).forecast(5, drivers=U[:4])),
    ("drivers", lambda m: plain().fit(X, drivers=U).forecast(5, drivers=U * np.nan)),
    ("drivers", lambda m: plain().fit(X, drivers=U).forecast(5, drivers=np.empty((0, 9, 1)))),
    ("history_drivers", lambda m: plain().fit(X, drivers=U).forecast(5, history=X, drivers=U)),
    ("predict", lambda m: plain().fit(X, U).forecast(5)),
    ("y", lambda m: plain().fit(X, U).score(X)),
]


@pytest.mark.parametrize(("named", "call"), REFUSALS)
def test_bad_input_is_named_and_changes_nothing(named, call):
    model = plain().fit(X)
    before = pickle.dumps(model)
    with pytest.raises((ValueError, TypeError), match=rf"\b{named}\b"):
        call(model)
    assert pickle.dumps(model) == before


def test_an_unfitted_model_copies_and_refuses_all_else(tmp_path):
    for model in (pickle.loads(pickle.dumps(NGRC([1, 2], p=3))), copy.deepcopy(NGRC([1, 2], p=3))):
        assert repr(model) == "NGRC(k=[1, 2], p=3)"
    calls = {"forecast": [1], "forecast_interval": [1], "predict": [X], "backtest": [X, 1], "score": [X]}
    for name, arguments in (calls | {"summary": [], "stream": [X], "save": [tmp_path / "model"], "coef_": []}).items():
        with pytest.raises(ngrc.NotFittedError):
            getattr(model, name)(*arguments)


def test_fit_starts_afresh():
    assert pickle.dumps(plain().fit(U, U).fit(X)) == pickle.dumps(plain().fit(X))


def test_divergence_names_its_series_and_leaves_the_others():
    model, batch = plain().fit(X), np.stack([X, 100 * X])
    with pytest.raises(ngrc.DivergenceError, match="on_divergence") as caught:
        model.forecast(50, history=batch)
    error, filled = caught.value, model.forecast(50, history=batch, on_divergence="nan")
    assert error.series == 1
    assert_array_equal(error.partial, filled[:, : error.step])
    assert_array_equal(filled[0], model.forecast(50))
    assert np.isnan(filled[1, error.step :]).all()
    assert np.isinf(model.backtest(100 * X, 50).rmse[-1]).all()


def test_staying_on_the_fence_is_divergence():
    model = NGRC(1, 1, [2, 3]).fit(ngrc.henon(500)[0])
    with pytest.raises(ngrc.DivergenceError):
        model.forecast(200, history=[[-5.0, -5.0]])


@pytest.mark.parametrize(
    "call",
    [
        lambda: plain(k=30, p=5).fit(X),
        lambda: NGRC(k=20, p=5).fit(X),
        lambda: plain().fit(X).forecast(2**62),
        lambda: plain().fit(X).forecast_interval(2**62),
        lambda: plain().fit(X).stream().forecast(2**62),
    ],
)
def test_what_cannot_fit_in_memory_is_refused(call):
    with pytest.raises(MemoryError):
        call()


@pytest.mark.parametrize("seed", range(150))
def test_awkward_data_gives_a_result_or_a_clear_error(seed):
    random = np.random.default_rng(seed)
    pick = lambda *options: options[random.integers(len(options))]  # noqa: E731

    def draw(rows, columns):
        x = pick(np.sign, np.exp, np.zeros_like, np.positive)(2 * random.standard_normal((rows, columns)))
        x = pick(x, x.cumsum(0)) * pick(1, 1, 1, 1e300, 1e-310)
        x[random.random(x.shape) < pick(0, 0, 0.03, 0.2)] = pick(np.nan, np.nan, 1e308)
        return x

    with np.errstate(over="ignore"):
        lengths, channels = [pick(0, 2, 12, 25, 70, 70) for _ in range(pick(1, 1, 3))], pick(1, 2)
        x, y, u = ([draw(rows, width) for rows in lengths] for width in (channels, 1, 1))
    y, u, plan = pick(None, None, y), *pick((None, None), (u, np.zeros(9)))
    model = NGRC(pick("auto", 1, 3), pick("auto", 1, 2), pick("auto", 1, 2), pick("auto", 0, 1), driver_lag=pick(0, 1))
    for call in (
        lambda: model.fit(x, y, drivers=u).coef_,
        lambda: model.forecast(9, drivers=plan),
        lambda: model.stream().forecast(9, drivers=plan),
        lambda: model.score(x, y, drivers=u),
        lambda: pickle.loads(pickle.dumps(model)).candidates_["score"],
        lambda: model.forecast_interval(9, drivers=plan),
        lambda: model.partial_fit(x, y, drivers=u, forgetting=0.5).coef_,
    ):
        try:
            result = call()
        except (ValueError, ngrc.DivergenceError) as error:
            assert "damaged" not in str(error)
        else:
            assert not np.isnan(result).any()
