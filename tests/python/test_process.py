"""How ngrc behaves as part of a process: imports, memory, threads, forks and signals."""

import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import ngrc
import pytest
from numpy.testing import assert_array_equal
from oracles import run_script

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


def test_a_model_travels_to_a_worker_process(model, x):
    forecast = partial(model.forecast, horizon=50)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_array_equal(pool.apply_async(forecast, (x,)).get(60), forecast(x))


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
@pytest.mark.parametrize(
    "endless",
    [
        "fit(np.broadcast_to(1.0, (10**12, 3)))",
        "wide = ngrc.NGReservoir(3, k=3, p=4)(inp); y = np.broadcast_to(x, (2000, *x.shape)); "
        "ngrc.ESNTrainer(ngrc.ESNModel(inp, ngrc.CGReadoutLayer(wide.width, 3, solver='qr')(wide))).fit(y, y, y)",
        "ngrc.ESNModel(inp, ngrc.Select([0, 1, 2])(big(inp))).forecast(x[:1], horizon=10**7)",
        "ngrc.ESNModel(inp, ngrc.Select([0, 1, 2])(big(inp))).forecast(x[:99, None], horizon=10**6)",
    ],
    ids=["checking data", "a fit", "a forecast", "a batch of forecasts"],
)
def test_ctrl_c_stops_a_long_call_and_leaves_the_model_as_it_was(endless):
    script = f"""
        import threading
        x, big = np.random.default_rng(0).random((10_000, 3)), ngrc.ESNLayer(1000, 3)
        before = fit(x)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {endless}
        except KeyboardInterrupt:
            print(pickle.dumps(model) == before == fit(x), big.get_state())
    """
    assert run_script(SETUP + script) == "True None"
