"""Absurd requests, extreme values and random misuse."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ngrc
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import features, fit, run_script, wire

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")

# It counts processor time, which a busy machine does not stretch.
REFUSALS = """
    import signal, time, warnings, ngrc, numpy as np
    warnings.simplefilter("ignore")
    x, N = ngrc.lorenz(500)[0] / 25, ngrc.NGRC
    inp = ngrc.reservoir_input(3)
    def graph(**options):
        features = ngrc.NGReservoir(3, **options)(inp)
        return ngrc.ESNModel(inp, ngrc.CGReadoutLayer(features.width, 3)(features))
    def train(model, x):
        return ngrc.ESNTrainer(model).fit(x[:99], x[99:-1], x[100:]) or model
    wired, fixed = train(graph(), x), N(2, 1, 2, 1e-6).fit(x)
    driven = N(1, 1, 1, 0.0).fit(x[:, :2], drivers=x[:, 2])
    def rows(n, *shape):
        return np.broadcast_to(x[0], (n, *shape, 3))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    def refuse(calls, sizes):
        for call in calls:
            for n in sizes:
                start, _ = time.process_time(), signal.alarm(10)
                try:
                    eval(call, globals() | {"n": n})
                    print("took", call, n)
                except (ValueError, MemoryError, KeyboardInterrupt) as error:
                    if time.process_time() - start > 1 or "Unable to allocate" in str(error):
                        print("late", call, n, error)
        signal.alarm(0)
"""
SETTINGS = [
    "ngrc.NGReservoir(3, k=n)",
    "ngrc.NGReservoir(3, s=n)",
    "ngrc.NGReservoir(3, p=n)",
    "ngrc.ESNLayer(n, 3)",
    "N(k=n).fit(x)",
    "N(k=2, s=n).fit(x)",
    "N(p=n).fit(x)",
    "N(n, n, n, 0.0).fit(x)",
    "N(k=[1, n]).fit(x)",
    "N(k=range(1, n)).fit(x)",
    "N(neighbors=n).fit(x)",
    "ngrc.NGReservoir(3, taps=range(n))",
    "ngrc.NGReservoir(3, degrees=range(1, n))",
    "ngrc.Standardize(n, 0, 1)",
    "ngrc.lorenz96(9, sites=n)",
]
RESULTS = [
    "wired.forecast(x, horizon=n)",
    "wired(rows(n))",
    "ngrc.NGReservoir(3)(rows(n))",
    "wired.forecast(rows(n, 2), horizon=9)",
    "fixed.forecast(n)",
    "fixed.forecast_interval(n)",
    "fixed.stream().forecast(n)",
    "fixed.backtest(x, n)",
    "fixed.predict(rows(n))",
    "fixed.forecast(9, history=rows(n, 2))",
    "driven.forecast(n, drivers=rows(n)[:, 0])",
    "fixed.partial_fit(rows(n))",
    "fixed.jacobian(rows(n, 2))",
    "fixed.lyapunov_spectrum(steps=n)",
    "ngrc.fit_each(N(), rows(n, 9))",
    "ngrc.lorenz(n)",
    "ngrc.narma(n)",
    "ngrc.normalize_data(rows(n))",
]
LENGTHS = [
    "train(graph(), rows(n))",
    "N().fit(rows(n))",
    "N(2, 1, 2, 1.0).fit(rows(n))",
    "fixed.score(rows(n))",
    "N(2, 1, 2, 1.0).partial_fit(rows(n), forgetting=0.5)",
    "fixed.backtest(rows(n), 9)",
    "ngrc.rmse(rows(n), rows(n))",
    "ngrc.lorenz(9, discard=n)",
    "ngrc.henon(9, discard=n)",
]
FEATURES = [
    "train(graph(k=n, p=4), x)",
    "N(n, 1, 4, 1.0).fit(x)",
    "N(n, 1, 4).fit(x)",
]


@linux
def test_absurd_settings_horizons_and_lengths_are_refused_within_a_second():
    script = f"""
    refuse({SETTINGS!r}, [10**10, 2**62, 2**63 - 1, 2**64])
    refuse({RESULTS!r}, [10**11, 10**13, 10**17])
    refuse({LENGTHS!r}, [10**13, 10**17])
    refuse({FEATURES!r}, [30, 90])
    """
    assert run_script(REFUSALS + script) == ""


CAPPED = f"""
    refuse({RESULTS!r}, [2 * 10**8])
    refuse({FEATURES!r}, [9])
    print(N(2, 1, 2, 1e-6).fit(x).forecast(9).shape)
"""


@linux
def test_an_address_space_limit_gives_refusals_and_no_abort():
    cap = """
    import resource
    ngrc.set_num_threads(2)
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 10**9,) * 2)
    """
    assert run_script(REFUSALS + cap + CAPPED) == "(9, 3)"


def in_private_mounts(setup):
    """A command prefix that first runs `setup` where its mounts are seen by no other process."""
    prefix = ["unshare", "--mount", *["--map-root-user"] * (os.getuid() != 0), "sh", "-ec", f'{setup}; exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs a private mount namespace")
    return prefix


@linux
@pytest.mark.parametrize("nested", [False, True], ids=["a container", "a batch job"])
def test_a_control_groups_limit_gives_refusals(nested):
    """The process is shown the files of a group with 1 GB, in either version of the interface."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    root = "/sys/fs/cgroup" + "/memory" * ("memory" in own)
    group = root + own.get("memory", own.get("", "")) * nested
    write = (
        "for f in max limit_in_bytes; do echo $1 >memory.$f; done; echo 0 | tee memory.current >memory.usage_in_bytes"
    )
    prefix = in_private_mounts(
        f'mount -t tmpfs none /sys/fs/cgroup; limit() {{ {write}; printf "anon 0\\ntotal_rss 0\\n" >memory.stat; }}; '
        f"mkdir -p {group}; cd {group}; while [ $PWD != /sys/fs ]; do limit {2**62}; cd ..; done; "
        f"cd {group}; limit {10**9}"
    )
    assert run_script(REFUSALS + CAPPED, prefix) == "(9, 3)"


@linux
@pytest.mark.parametrize("model", ["wired", "fixed"])
def test_a_full_disk_loses_no_saved_model(model, tmp_path):
    script = f"""
    import errno, os, pathlib
    os.chdir({str(tmp_path)!r})
    {model}.save("model")
    before = pathlib.Path("model").read_bytes()
    for save in lambda: pathlib.Path("filler").write_bytes(bytes(2**20)), lambda: N(3, 1, 3, 1.0).fit(x).save("model"):
        try:
            save()
        except OSError as error:
            print(error.errno == errno.ENOSPC)
    print(pathlib.Path("model").read_bytes() == before, *sorted(os.listdir()))
    """
    printed = run_script(REFUSALS + script, in_private_mounts(f"mount -t tmpfs -o size=256k none {tmp_path}"))
    assert printed.split() == ["True", "True", "True", "filler", "model"]


SCALES = [1e200, 1e-200, 1e300, 1e-300, 1e-310, 1e-320]


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("settings", [(2, 1, 2, 1e-6), (2, 1, [2, 3])], ids=["fixed", "searched"])
def test_the_estimator_is_right_at_any_scale_or_says_that_it_cannot_be(x, settings, scale):
    def answers(unit):
        data = (x + 2) * unit
        model = ngrc.NGRC(*settings).fit(data[:900]).partial_fit(data[900:])
        found = model.forecast(9), *model.forecast_interval(9), model.predict(data)[9:], model.stream().step(data[-1])
        return [part / unit for part in (*found, model.backtest(data, 9).rmse)] + [model.jacobian(data) @ np.ones(6)]

    try:
        found = answers(scale)
    except ValueError as error:
        assert "rescale" in str(error) and scale not in (1e200, 1e-200)
    else:
        for ours, expected in zip(found, answers(1), strict=True):
            assert_allclose(ours, expected, atol=1e-3)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("p", [1, 2])
def test_a_graph_is_right_at_any_scale_or_says_that_it_cannot_be(x, p, scale):
    with np.errstate(all="ignore"):
        expected = features(x * scale, p=p)
    for job, truth in [
        (lambda: ngrc.NGReservoir(3, p=p)(x * scale), expected),
        (
            lambda: fit(wire(3, alpha=0, p=p), x * scale).forecast(x * scale, horizon=5) / scale,
            fit(wire(3, alpha=0, p=p), x).forecast(x, horizon=5),
        ),
    ]:
        try:
            found = job()
        except ValueError as error:
            assert "scale" in str(error)
        else:
            assert_allclose(found, truth, 1e-6)


@pytest.mark.parametrize("scale", [1e200, 1e-200, 1e-310])
def test_scores_and_scaling_do_not_depend_on_the_unit(x, scale):
    forecast = x + np.linspace(0, 0.3, len(x))[:, None]
    assert ngrc.rmse(forecast * scale, x * scale) / scale == pytest.approx(ngrc.rmse(forecast, x))
    for score in ngrc.nrmse, ngrc.r2, ngrc.valid_prediction_time:
        assert score(forecast * scale, x * scale) == pytest.approx(score(forecast, x))
    for method in "minmax", "standard", "noncentered":
        assert_allclose(ngrc.normalize_data(x * scale, method)[0], ngrc.normalize_data(x, method)[0], atol=1e-9)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (5, 0), (0, 0), (0, 5, 3), (2, 0, 3), (2, 5, 0)])
def test_an_empty_array_is_refused_or_gives_an_empty_result(model, x, shape):
    empty, fitted = np.empty(shape), ngrc.NGRC(2, 1, 2, 1e-6).fit(x)
    for call in ngrc.NGReservoir(3), model, fitted.predict:
        try:
            assert call(empty).shape[:-1] == shape[:-1]
        except ValueError:
            assert shape not in [(0, 3)]
    for call in [
        ngrc.NGRC().fit,
        ngrc.normalize_data,
        fitted.score,
        fitted.stream,
        fitted.jacobian,
        lambda data: fitted.backtest(data, 1),
        lambda data: fitted.forecast(1, history=data),
        lambda data: model.forecast(data, horizon=1),
        lambda data: ngrc.ESNTrainer(model).fit(data, data, data),
        lambda data: ngrc.rmse(data, data),
    ]:
        with pytest.raises(ValueError):
            call(empty)
