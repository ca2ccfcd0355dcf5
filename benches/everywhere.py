"""Every public feature beside the libraries or plain numpy, small and large.  usage: everywhere.py [PATTERN...]

Each case runs at a hundredth of its usual size, at that size, and for ngrc alone at ten times it. Exits 0 where ngrc
never takes twice its fastest rival's time, and its time and memory grow at most twice as fast as the job. Linux only.
"""

import contextlib
import ctypes
import pickle
import re
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import ngrc
import numpy as np
import pandas as pd
import plain
import resdag
import torch
from contenders import PEERS, Ngrc, Shape
from ngrc.sklearn import NGFeatures
from sklearn.preprocessing import PolynomialFeatures
from speed import CUBIC, SMALL, fastest, signal

LIBRARIES = {name: PEERS[name] for name in ("resdag", "reservoirpy", "rclib")}
LEAST, GROWTH, SLACK_MB = 0.5, 20, 20
FOLDER = tempfile.TemporaryDirectory()

# name: a function from a size to ngrc's job and each rival's, and the usual size. Where the result is the main cost,
# it is over 32 MB: a smaller one would reuse warm memory, and so make the tenfold size look slow.
CASES = {}


def case(size, **variants):
    """Registers a case, or one for each named set of arguments."""

    def register(make):
        for label, given in (variants or {"": {}}).items():
            name = f"{make.__name__} {label}".strip().replace("_", "-")
            given = dict(given)
            usual = given.pop("size", size)
            CASES[name] = partial(make, **given), usual

    return register


def graph_jobs(shape, job):
    """`job` takes a contender's model, and gives the call to time."""

    def call_of(contender):
        return job(contender(shape))

    return call_of(Ngrc), {name: partial(call_of, contender) for name, contender in LIBRARIES.items()}


def on(x, method):
    """The libraries need float64 data for a float64 result."""
    return lambda model: lambda: getattr(model, method)(x if isinstance(model, Ngrc) else np.asarray(x, float))


def laid_out(x, layout):
    return {"float32": x.astype(np.float32), "strided": np.repeat(x, 2, 1)[:, ::2], None: x}[layout]


SHAPES = {
    "one_channel": {"shape": Shape(1, 5, 2)},
    "fifty_channels": {"shape": Shape(50, 1, 2), "size": 5000},
    "degree_1": {"shape": Shape(4, 7, 1)},
    "degree_8": {"shape": Shape(2, 1, 8)},
    "spaced_by_500": {"shape": Shape(2, 3, 2, s=500)},
}
LAYOUTS = {layout: {"shape": SMALL, "layout": layout} for layout in ("float32", "strided")}
SHORT = {"short_series": {"shape": SMALL, "rows": 60}}


def rows_for(size, shape, rows=None, layout=None):
    if rows:
        return signal(size // rows * rows, shape.d).reshape(-1, rows, shape.d)
    return laid_out(signal(size + 2 * shape.warmup, shape.d), layout)


@case(250_000, **SHAPES, **LAYOUTS, **SHORT, features_10000={"shape": Shape(14, 10, 2), "size": 1000})
def features(size, shape, **data):
    x = rows_for(size, shape, **data)
    # reservoirpy would take only the first series.
    ours, theirs = graph_jobs(shape, on(x, "features"))
    return ours, {name: job for name, job in theirs.items() if len(x) == 1 or name == "resdag"}


@case(
    100_000,
    **SHAPES,
    **LAYOUTS,
    **SHORT,
    by_qr={"shape": Shape(3, 3, 2, stable=True)},
    by_qr_cubic={"shape": Shape(3, 4, 3, stable=True), "size": 20_000},
    features_10000={"shape": Shape(14, 10, 2), "size": 2000},
)
def fit(size, shape, **data):
    x = rows_for(size, shape, **data)
    return graph_jobs(shape, on(x, "fit"))


@case(
    10_000,
    **{name: {"shape": given["shape"]} for name, given in SHAPES.items()},
    short_series={"shape": SMALL, "horizon": 10, "size": 100_000},
    features_1000={"shape": Shape(9, 5, 2), "size": 2000},
)
def forecast(size, shape, horizon=None):
    # The large penalty keeps every shape from diverging.
    x, shape = signal(5000, shape.d), replace(shape, alpha=1e5)
    history = np.repeat(x[:, -shape.warmup :], size // (horizon or size), 0)
    return graph_jobs(shape, lambda model: model.fit(x) or partial(model.forecast, history, horizon or size))


def fixed(shape=SMALL, **settings):
    return ngrc.NGRC(shape.k, shape.s, shape.p, shape.alpha, **settings)


@case(
    100_000,
    plain={},
    cubic={"shape": CUBIC, "size": 20_000},
    float32={"layout": "float32"},
    strided={"layout": "strided"},
    gaps={"gaps": 0.01},
    weights={"weighted": True},
    outputs_200={"outputs": 200},
)
def estimator_fit(size, shape=SMALL, layout=None, gaps=0, weighted=False, outputs=0):
    x, random = laid_out(signal(size, shape.d), layout)[0], np.random.default_rng(0)
    x[random.random(size) < gaps] = np.nan
    weights = random.random(size) if weighted else None
    y = random.random((size, outputs)) if outputs else None
    ours = partial(fixed(shape).fit, x, y, sample_weight=weights)
    return ours, {"numpy": lambda: partial(plain.Model, shape, x, y, weights)}


@case(100_000)
def estimator_list(size):
    many = [signal(20 + index % 40, 3)[0] for index in range(size // 40)]
    return partial(fixed().fit, many), {"numpy": lambda: partial(plain.Model, SMALL, many)}


@case(100_000)
def fit_each(size):
    many = list(signal(size, 3).reshape(-1, 100, 3))
    return partial(ngrc.fit_each, fixed(), many), {"numpy": lambda: lambda: [plain.Model(SMALL, x) for x in many]}


def method(call):
    """A case for one method, which `plain.Model` has too. `call` takes the model and the size."""

    def make(size):
        x = signal(5000, 3)[0]
        return call(fixed().fit(x), size), {"numpy": lambda: call(plain.Model(SMALL, x), size)}

    return make


def stepping(model, size):
    stream, rows = model.stream(), list(signal(size, 3)[0])
    return lambda: [stream.step(row) is None for row in rows]


def histories(count):
    return signal(10 * count, 3).reshape(count, 10, 3)


for name, size, call in [
    ("forecast", 10_000, lambda model, size: partial(model.forecast, size)),
    ("forecast short-series", 10_000, lambda model, size: partial(model.forecast, 10, history=histories(size))),
    ("forecast_interval", 10_000, lambda model, size: partial(model.forecast_interval, size)),
    ("predict", 100_000, lambda model, size: partial(model.predict, signal(size, 3)[0])),
    ("backtest", 6000, lambda model, size: partial(model.backtest, signal(20_000 + size, 3)[0], size)),
    ("score", 100_000, lambda model, size: partial(model.score, signal(size, 3)[0])),
    ("partial_fit", 10_000, lambda model, size: partial(model.partial_fit, signal(size, 3)[0], forgetting=0.9999)),
    ("stream", 10_000, stepping),
    ("jacobian", 10_000, lambda model, size: partial(model.jacobian, histories(size))),
    ("lyapunov_spectrum", 10_000, lambda model, size: partial(model.lyapunov_spectrum, steps=size, count=6)),
]:
    CASES[f"NGRC.{name}"] = method(call), size


@case(10_000)
def local_model(size):
    x = ngrc.lorenz96(100, sites=max(size // 10, 5), discard=200)[0]
    sites = [x.take(range(site - 2, site + 3), 1, mode="wrap") for site in range(x.shape[1])]
    shape = Shape(5, 2, 2)
    return partial(fixed(shape, neighbors=2).fit, x), {"numpy": lambda: partial(plain.Model, shape, sites)}


@case(100_000, **{name: {"name": name} for name in ("rmse", "nrmse", "r2", "valid_prediction_time")})
def metric(size, name):
    pair = signal(size, 3), 1.001 * signal(size, 3)
    theirs = partial(getattr(resdag.metrics, name), *map(torch.from_numpy, pair))
    return partial(getattr(ngrc, name), *pair), {"resdag": lambda: theirs}


@case(100_000)
def prepare_esn_data(size):
    x, options = signal(size, 3), {"warmup_steps": 10, "train_steps": size // 2, "normalize": True}
    theirs = partial(resdag.utils.prepare_esn_data, torch.from_numpy(x), **options)
    return partial(ngrc.prepare_esn_data, x, **options), {"resdag": lambda: theirs}


GENERATORS = "lorenz", "rossler", "henon", "mackey_glass", "narma", "kuramoto_sivashinsky"


@case(10_000, **{name: {"name": name} for name in GENERATORS})
def generate(size, name):
    return partial(getattr(ngrc, name), size), {"resdag": lambda: partial(getattr(resdag.datasets, name), size)}


@case(250_000)
def sklearn_features(size):
    """On small data, both sides are mostly scikit-learn's checks."""
    x, terms = signal(size, 3)[0], PolynomialFeatures(2)
    return partial(NGFeatures().fit_transform, x), {
        "sklearn": lambda: lambda: terms.fit_transform(plain.taps(x, SMALL))
    }


@case(100_000)
def pickle_and_back(size):
    """Both hold the sums that `partial_fit` needs, of about `size` values."""
    shape = Shape(max(round(size**0.25 / 2), 1), 4, 2)
    x = signal(5000, shape.d)[0]

    def copy(model):
        return lambda: pickle.loads(pickle.dumps(model))

    return copy(fixed(shape).fit(x)), {"numpy": lambda: copy(plain.Model(shape, x))}


SCRIPT = """
import sys, types, pandas as pd, plain
path = sys.argv[1]
table = pd.read_csv(path, index_col=0, parse_dates=True) if path.endswith("csv") else pd.read_parquet(path)
model = plain.Model(types.SimpleNamespace(k=2, s=1, p=2, alpha=1e-3), table.to_numpy())
times = pd.date_range(table.index[-1], periods=101, freq=pd.infer_freq(table.index))[1:]
pd.DataFrame(model.forecast(100), times).to_csv(sys.stdout)
"""


@case(100_000, csv={"kind": "csv"}, parquet={"kind": "parquet"})
def command(size, kind):
    """Whole processes, whose memory is not measured. The script neither finds the file's dialect nor checks it."""
    path = Path(FOLDER.name, f"{size}.{kind}")
    frame = pd.DataFrame(signal(size, 3)[0], pd.date_range("2020", periods=size, freq="min", name="t"), list("xyz"))
    getattr(frame, f"to_{kind}")(path)

    def python(*arguments):
        options = {"cwd": Path(__file__).parent, "check": True, "capture_output": True}
        return partial(subprocess.run, [sys.executable, *arguments], **options)

    ours = python("-m", "ngrc", "forecast", path, "--horizon=100", "--k=2", "--s=1", "--p=2", "--alpha=1e-3")
    return ours, {"pandas": lambda: python("-c", SCRIPT, path)}


def megabytes(job):
    """How far a call raises the resident memory."""

    def status(name):
        return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    job()
    return status("VmHWM") - before


def compare(make, size):
    """ngrc's seconds, and its speed-up over the fastest rival, with that one's name."""
    ours, rivals = make(size)
    seconds = {}
    for name, job in rivals.items():
        with contextlib.suppress(NotImplementedError):
            seconds[name] = fastest(job(), 0.2)
    time.sleep(0.2)  # lets the rivals' worker threads stop spinning
    taken, best = fastest(ours, 0.2), min(seconds, key=seconds.get, default=None)
    return taken, seconds.get(best, np.inf) / taken, best


def main(patterns):
    warnings.simplefilter("ignore")
    short = []
    for name, (make, size) in CASES.items():
        if patterns and not any(re.search(pattern, name) for pattern in patterns):
            continue
        (little, small, _), (taken, usual, rival) = compare(make, size // 100), compare(make, size)
        jobs = make(size)[0], make(10 * size)[0]
        (room, more), growth = map(megabytes, jobs), fastest(jobs[1], 0.2) / taken
        miss = min(small, usual) < LEAST or growth > GROWTH or more > GROWTH * room + SLACK_MB
        short += [name] * miss
        print(
            f"{name:32} {little * 1e3:8.3g} ms {small:6.1f}x | {taken * 1e3:8.3g} ms {usual:6.1f}x {rival!s:11} | "
            f"tenfold: {growth:4.1f}x the time, {room:.0f} to {more:.0f} MB" + "  SHORT" * miss,
            flush=True,
        )
    print(f"short: {', '.join(short)}" if short else "none falls short")
    return bool(short)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
