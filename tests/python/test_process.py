"""How ngrc behaves as part of a process: imports, memory, threads, forks and signals."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import ngrc
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import noise, run_script

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

SETUP = """
        import os, pickle, signal, ngrc, numpy as np
        inp, layer = ngrc.reservoir_input(3), ngrc.NGReservoir(3)
        model = ngrc.ESNModel(inp, ngrc.CGReadoutLayer(28, 3)(layer(inp)))
        def fit(x):
            ngrc.ESNTrainer(model).fit(x[:1], x[1:-1], x[2:])
            return pickle.dumps(model)
"""


def test_importing_loads_no_package_but_numpy():
    script = """
        import sys, numpy
        before = set(sys.modules)
        import ngrc
        print(*{name.partition(".")[0] for name in set(sys.modules) - before} - {"numpy", *sys.stdlib_module_names})
    """
    assert run_script(script) == "ngrc"


def test_a_missing_extra_gives_the_command_that_installs_it():
    script = """
        import sys
        sys.modules["torch"] = None
        try:
            import ngrc.torch
        except ImportError as error:
            print(error)
    """
    assert 'pip install "ngrc[torch]"' in run_script(script)


@pytest.mark.kernels
def test_the_instruction_set_obeys_its_cap():
    order = ["scalar", "neon", "avx2", "avx512"]
    assert order.index(ngrc.instruction_set()) <= order.index(os.environ.get("NGRC_SIMD", "avx512"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_fit_of_ten_million_rows_needs_under_25_mb_beyond_its_input(dtype):
    script = f"""
        def kilobytes(name):
            return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name))
        x = np.random.default_rng(0).random((10_000_000, 3), "{dtype}")
        before = kilobytes("VmRSS")
        fit(x)
        print(kilobytes("VmHWM") - before)
    """
    assert 1024 * int(run_script(SETUP + script)) < 25e6


def test_threads_can_share_a_model(model, x):
    histories, forecast = x.reshape(50, 20, 3), partial(model.forecast, horizon=2000)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(forecast, histories)), forecast(histories))


def test_many_threads_use_one_estimator_at_once(x):
    def use(model, history):
        steps = model.stream(history).step(x[0])[None]
        return np.vstack([model.forecast(500, history=history), *model.forecast_interval(9, history=history), steps])

    histories, (shared, alone) = x.reshape(50, 20, 3), (ngrc.NGRC(2, 1, 2, 1e-6).fit(x) for _ in range(2))
    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(partial(use, shared), histories)), [use(alone, one) for one in histories])


@pytest.mark.parametrize("whole", [False, True], ids=["a layer", "a model"])
def test_threads_that_share_a_state_each_follow_one_other_or_get_an_error(whole):
    """Each chunk holds its own number, so its first row shows which chunk it followed."""
    inp, layer = ngrc.reservoir_input(1), ngrc.NGReservoir(1, p=1)
    call = ngrc.ESNModel(inp, layer(inp)) if whole else layer

    def follows(number):
        try:
            return call(np.full(50_000, number))[0, 2]
        except RuntimeError as error:
            assert "another thread" in str(error)

    with ThreadPoolExecutor(4) as pool:
        after = {before: n for n, before in enumerate(pool.map(follows, range(1, 200)), 1) if before is not None}
    last = 0
    while after:
        last = after.pop(last)
    assert layer.get_state() == last > 0


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_fits_and_forecasts(backend):
    joblib, many = pytest.importorskip("joblib"), [noise(200_000, 3, seed=seed) for seed in range(3)]
    fits = [joblib.delayed(ngrc.NGRC(2, 1, 2, 1e-6).fit)(x) for x in many]
    for model, x in zip(joblib.Parallel(2, backend, timeout=60)(fits), many, strict=True):
        assert_array_equal(model.forecast(9), ngrc.NGRC(2, 1, 2, 1e-6).fit(x).forecast(9))


@posix
def test_a_forked_child_fits_in_parallel_after_its_parent_has():
    script = """
        import multiprocessing
        ngrc.set_num_threads(3)
        x = np.random.default_rng(0).random((500_000, 3))
        expected = fit(x)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map_async(fit, [x, x]).get(60) == [expected, fit(x)])
    """
    assert run_script(SETUP + script) == "True"


@posix
def test_a_child_that_is_forked_in_the_middle_of_a_fit_works():
    script = """
        import threading, warnings
        warnings.simplefilter("ignore")
        x, stop = np.random.default_rng(0).random((300_000, 3)), threading.Event()
        estimate = lambda: ngrc.NGRC(2, 1, 2, 1e-6).fit(x).forecast_interval(9)
        expected, thread = estimate(), threading.Thread(target=lambda: [estimate() for _ in iter(stop.is_set, True)])
        thread.start()
        def status():
            if child := os.fork():
                return os.waitpid(child, 0)[1]
            signal.alarm(60)
            os._exit(not np.array_equal(estimate(), expected))
        print({status() for _ in range(20)})
        stop.set()
    """
    assert run_script(SETUP + script) == "{0}"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_million_steps_and_ten_thousand_fits_leak_nothing():
    script = """
        x, estimator = ngrc.lorenz(300)[0] / 25, ngrc.NGRC(2, 1, 2, 1e-6)
        def work(fits):
            stream, row = estimator.fit(x).stream(), x[0]
            for _ in range(fits):
                fit(x)
                estimator.fit(x).forecast(9)
                try:
                    model.forecast(1000 * x, horizon=9)
                except ngrc.DivergenceError:
                    pass
                for _ in range(100):
                    stream.step(row)
            pages = int(open("/proc/self/statm").read().split()[1])
            return np.array([pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/fd"))])
        before = work(500)
        print(*work(10_000) - before)
    """
    grown, files = map(int, run_script(SETUP + script).split())
    # The smallest allocation, lost once in each fit, would come to 320,000 bytes.
    assert grown < 300_000 and files == 0
