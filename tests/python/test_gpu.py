"""The real shaders, in both precisions, against the CPU. Tiny device limits are tested in src/gpu/tests.rs."""

import copy
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ngrc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import lorenz, noise, ridge, run_script

TOLERANCE = {"gpu": 1e-12, "gpu-f32": 2e-5}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and Vulkan as the only back end")


def need(device):
    adapters = ngrc.devices()
    if not adapters or (device == "gpu" and not adapters[0].float64):
        reason = f"no adapter for device={device!r}; Mesa's lavapipe (mesa-vulkan-drivers) is enough"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return device


@pytest.fixture(params=["gpu", "gpu-f32"])
def device(request):
    return need(request.param)


@pytest.fixture
def gpu():
    return need("gpu")


def assert_close(found, expected, device, slack=1):
    assert found.dtype == np.float64
    assert found.shape == expected.shape
    assert_allclose(found, expected, rtol=slack * TOLERANCE[device], atol=slack * TOLERANCE[device])


def plain(device, channels, alpha=1e-6, **settings):
    x, layer = ngrc.reservoir_input(channels), ngrc.NGReservoir(channels, **settings)
    return ngrc.ESNModel(x, ngrc.CGReadoutLayer(layer.feature_dim, channels, alpha=alpha)(layer(x)), device=device)


def with_weights(model, weight, bias):
    model.layers[-1].set_weights(np.asarray(weight, float), np.asarray(bias, float))
    return model


def tame(device, channels, **settings):
    """Small random weights, under which a forecast forgets its rounding errors."""
    model = plain(device, channels, **settings)
    features = model.layers[0].feature_dim
    return with_weights(model, 0.5 * noise(channels, features) / np.sqrt(features), noise(channels) / 4)


def fit(model, x):
    start = model.warmup_length
    ngrc.ESNTrainer(model).fit(x[..., :start, :], x[..., start:-1, :], x[..., start + 1 :, :])
    return model


def test_features_are_the_documented_ones(device):
    features = ngrc.NGReservoir(2, device=device)([[2, 3], [5, 7]])
    assert_array_equal(features[1], [1, 5, 7, 2, 3, 25, 35, 10, 15, 49, 14, 21, 4, 6, 9])


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 1, 1), {"k": 1, "p": 1}),
        ((1, 4099, 3), {}),
        ((257, 17, 3), {}),
        ((3, 1025, 2), {"taps": (0, 1, 420), "degrees": (3,), "include_constant": False}),
        ((2, 257, 9), {"k": 7}),
    ],
)
def test_features_and_state_match_the_cpu(device, shape, settings):
    ours, theirs = ngrc.NGReservoir(shape[2], **settings, device=device), ngrc.NGReservoir(shape[2], **settings)
    for x in (noise(*shape), np.asfortranarray(noise(*shape, seed=1), np.float32)):
        assert_close(ours(x), theirs(x), device)
        assert_close(ours.get_state(), theirs.get_state(), device)


def test_single_precision_really_is_single():
    x = noise(100, 2)
    features = ngrc.NGReservoir(2, device=need("gpu-f32"))(x)
    assert_array_equal(features, features.astype(np.float32))
    with pytest.raises(ValueError, match="cannot hold the value"):
        ngrc.NGReservoir(2, device="gpu-f32")(1e60 * x)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 7, 1), {"k": 1, "p": 1}),
        ((1, 70_001, 3), {}),
        ((5, 1027, 3), {"k": 4, "s": 3, "p": 3, "cumulative": True}),
        ((300, 9, 2), {"taps": (0, 1, 5), "p": 4}),
        ((1, 2500, 9), {"k": 7, "alpha": 1.0}),
    ],
)
def test_a_fit_reaches_the_least_squares_answer(gpu, shape, settings):
    x = noise(*shape)
    features, readout = fit(plain(gpu, shape[2], **settings), x).layers
    features.reset_state()
    a = features(x)[:, features.warmup_length : -1].reshape(-1, features.feature_dim)
    y = x[:, features.warmup_length + 1 :].reshape(-1, shape[2])
    weight, bias = ridge(a[:, 1:], y, readout.alpha)
    assert_allclose(readout.weight[:, 1:], weight, atol=1e-10)
    assert_allclose(readout.bias, bias, atol=1e-10)
    # Refinement on the CPU would hide wrong moments.
    assert (readout.report.method, readout.report.passes) == ("cholesky", 1)


def test_an_ill_conditioned_fit_forecasts_as_the_cpu_does(device):
    x = lorenz(6000)
    ours, theirs = (fit(plain(on, 3, alpha=1e-10, p=3, cumulative=True), x) for on in (device, "cpu"))
    assert ours.device == device
    assert_allclose(ours.layers[1].report.rmse, theirs.layers[1].report.rmse, rtol=1e-3)
    if device == "gpu":
        assert_allclose(ours.forecast(x, horizon=50), theirs.forecast(x, horizon=50), atol=1e-7)
    else:
        assert_array_equal(ours.layers[1].weight, theirs.layers[1].weight)


def test_a_fit_repeats_to_the_bit(gpu):
    first, second = (fit(plain(gpu, 3), noise(20_000, 3)).layers[1].weight for _ in range(2))
    assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("batch", "horizon", "channels", "settings"),
    [
        (1, 1, 1, {"k": 1, "p": 1}),
        (257, 33, 3, {}),
        (70_001, 3, 3, {}),
        (2, 40, 2, {"taps": (1, 17), "p": 4, "cumulative": True}),
        (3, 5, 9, {"k": 7}),
        (2, 4, 16, {"k": 4}),
    ],
)
def test_forecasts_match_the_cpu_and_carry_on(device, batch, horizon, channels, settings):
    def two_legs(model):
        first = model.forecast(noise(batch, 19, channels), horizon=horizon)
        return np.concatenate([first, model.forecast(first[:, -1:], horizon=horizon, reset=False)], axis=1)

    assert_close(two_legs(tame(device, channels, **settings)), two_legs(tame("cpu", channels, **settings)), device)


def test_a_horizon_of_100_000_steps_follows_a_sine(gpu):
    model = with_weights(plain(gpu, 1, p=1), [[0, 2 * np.cos(0.3), -1]], [0])
    wave = np.sin(0.3 * np.arange(100_002))
    assert_allclose(model.forecast(wave[:2], horizon=100_000), wave[2:], atol=1e-9)


def test_drivers_and_every_plain_layer_work(device):
    def results(on):
        x, u = ngrc.reservoir_input(2), ngrc.reservoir_input(1)
        scaled = ngrc.Standardize(3)(ngrc.Concatenate()(x, u))
        first = ngrc.NGReservoir(3, k=2, s=2)(scaled)
        second = ngrc.NGReservoir(2, k=2, p=1)(ngrc.Select([9, 1])(first))
        step = ngrc.CGReadoutLayer(34, 2, alpha=1.0)(ngrc.Concatenate()(first, second, u))
        model = ngrc.ESNModel(
            (x, u), (ngrc.Clamp([[-0.05, 0.05], [-1e300, 1e300]])(ngrc.Add()(x, step)), second), device=on
        )
        xs, us = noise(3, 700, 2), noise(3, 700, 1, seed=1)
        ngrc.ESNTrainer(model).fit((xs[:, :3], us[:, :3]), (xs[:, 3:-1], us[:, 3:-1]), np.diff(xs, axis=1)[:, 3:])
        return *model(xs, us), *model.forecast((xs, us), (us,), horizon=90, return_warmup=True)

    for found, expected in zip(results(device), results("cpu"), strict=True):
        assert_close(found, expected, device, slack=10)


def test_divergence_is_reported_as_on_the_cpu(device):
    ours, theirs = (with_weights(plain(on, 1, k=1), [[0, 0, 1]], [0]) for on in (device, "cpu"))
    history = np.array([0.5, 1.01, -1.0, 1.5]).reshape(4, 1, 1)
    with pytest.raises(ngrc.DivergenceError) as found:
        ours.forecast(history, horizon=30)
    # 1.5 ** 64 is the first of its repeated squares past a million times the data's size.
    assert (found.value.series, found.value.step) == (3, 5)
    expected = theirs.forecast(history, horizon=30, on_divergence="nan")
    assert_close(found.value.partial, expected[:, :5], device)
    assert_close(ours.forecast(history, horizon=30, on_divergence="nan"), expected, device, slack=100)


@pytest.mark.parametrize("layer", [ngrc.ESNLayer(10, 1), ngrc.Power(1.5), ngrc.Sin(), ngrc.Cos()], ids=repr)
def test_a_layer_that_the_gpu_cannot_run_is_refused_by_name(layer):
    x = ngrc.reservoir_input(1)
    with pytest.raises(ngrc.DeviceError, match=type(layer).__name__):
        ngrc.ESNModel(x, layer(x), device="gpu")


def test_an_unknown_device_is_a_value_error():
    with pytest.raises(ValueError, match=r"device must be .*'gpu-f32'.*'cuda'"):
        ngrc.NGReservoir(1, device="cuda")


def test_copies_keep_the_device_and_files_do_not(device, tmp_path):
    model, x = tame(device, 3), noise(5, 3)
    expected = model.forecast(x, horizon=4)
    model.save(tmp_path / "model")
    for other in (
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        ngrc.load(tmp_path / "model", device=device),
    ):
        assert other.device == device
        assert_array_equal(other.forecast(x, horizon=4), expected)
    assert ngrc.load(tmp_path / "model").device == "cpu"
    assert copy.deepcopy(ngrc.NGReservoir(1, device=device)).device == device


def test_threads_share_the_gpu(gpu):
    def forecast(seed, on=gpu):
        return tame(on, 3).forecast(noise(300, 2, 3, seed=seed), horizon=20)

    with ThreadPoolExecutor(4) as pool:
        for seed, found in enumerate(pool.map(forecast, range(16))):
            assert_close(found, forecast(seed, "cpu"), gpu)


def test_an_interrupted_fit_leaves_the_model_as_it_was(gpu):
    model = tame(gpu, 3, k=4, p=3)
    before, endless = model.layers[1].weight, np.broadcast_to(noise(10_000, 3), (1000, 10_000, 3))
    timer = threading.Timer(1, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            while True:
                fit(model, endless)
    finally:
        timer.cancel()
    assert_array_equal(model.layers[1].weight, before)
    assert_array_equal(ngrc.NGReservoir(1, k=1, p=1, device=gpu)([3.0]), [[1, 3]])


def test_adapters_are_listed_with_hardware_first(device):
    adapters = ngrc.devices()
    assert all(adapter.name and adapter.backend in ("vulkan", "metal", "dx12") for adapter in adapters)
    assert all(adapter.software for adapter in adapters if "llvmpipe" in adapter.name)
    assert adapters == sorted(adapters, key=lambda adapter: adapter.software)


@linux_only
def test_without_a_driver_the_cpu_works_and_the_gpu_is_an_error(monkeypatch):
    for name in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(name, os.devnull)
    code = """
import ngrc
ngrc.NGReservoir(1)([1.0, 2.0])
assert "vulkan" not in open("/proc/self/maps").read()
assert ngrc.devices() == []
try:
    ngrc.NGReservoir(1, device="gpu-f32")([1.0, 2.0])
except ngrc.DeviceError as error:
    print(error)
"""
    assert "found no GPU adapter" in run_script(code)


@linux_only
def test_use_after_a_fork_is_an_error(gpu):
    code = """
import os, ngrc
layer = ngrc.NGReservoir(1, device="gpu")
layer([1.0])
if os.fork() == 0:
    try:
        layer([1.0])
    except ngrc.DeviceError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
layer([1.0])
"""
    assert "does not survive a fork" in run_script(code)


@pytest.mark.parametrize("offset", [0, 1e7])
def test_the_estimator_forecasts_as_on_the_cpu_whatever_the_offset(device, offset):
    series = ngrc.lorenz(800)[0] + offset
    on_cpu, on_gpu = (ngrc.NGRC(2, 1, 2, 1e-3, device=where).fit(series) for where in ("cpu", device))
    assert_allclose(on_gpu.forecast(20), on_cpu.forecast(20), rtol=0, atol=1e-6 if device == "gpu" else 1e-3)
    assert pickle.loads(pickle.dumps(on_gpu)).forecast(20).tolist() == on_gpu.forecast(20).tolist()


def test_a_searched_driven_estimator_runs_on_the_gpu(device):
    series = ngrc.lorenz(620)[0]
    model = ngrc.NGRC(k=[1, 2], s=1, p=3, device=device).fit(series[:600, 1:], drivers=series[:600, :1])
    assert_allclose(model.forecast(20, drivers=series[600:, :1]), series[600:, 1:], rtol=0, atol=0.01)
