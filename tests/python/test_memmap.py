"""A file that is larger than the memory allowed is read in place."""

import subprocess
import sys

import ngrc
import numpy as np
import pytest

ALLOWED = 64 << 20

SCRIPT = f"""
import re, resource, sys
import numpy as np
import ngrc

ngrc.set_num_threads(2)
series = np.load(sys.argv[1], mmap_mode="r")
used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + {ALLOWED},) * 2)
try:
    np.array(series)
except MemoryError:
    for model in eval(sys.argv[2], vars(ngrc)):
        print(*model.fit(series).forecast(1)[0])
"""


pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts all private memory in RLIMIT_DATA")


def forecasts_within_the_limit(series, models, path):
    np.save(path, series)
    run = subprocess.run([sys.executable, "-c", SCRIPT, path, models], capture_output=True, text=True)
    path.unlink()
    assert run.returncode == 0, run.stderr
    return np.array(run.stdout.split(), float)


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "C"), ("f8", "F")])
def test_a_memory_mapped_series_is_not_copied(dtype, order, tmp_path):
    period = np.sin(2 * np.pi * np.arange(128)[:, None] * [1, 3] / 128 + 1).astype(dtype)
    series = np.asarray(np.tile(period, (2 * ALLOWED // period.nbytes, 1)), order=order)
    found = forecasts_within_the_limit(series, "NGRC(2, 1, 1, 1e-9), NGRC([1, 2], 1, 1)", tmp_path / "series.npy")
    np.testing.assert_allclose(found, np.tile(period[0], 2), atol=1e-5)


def test_a_series_that_is_warped_is_copied_a_piece_at_a_time(tmp_path):
    noise = np.random.default_rng(2).standard_normal(40_000)
    period = np.exp(2 * np.sin(np.pi / 4 * np.arange(40_000)) + 0.02 * noise)[:, None]
    series = np.tile(period, (2 * ALLOWED // period.nbytes, 1))
    found = forecasts_within_the_limit(series, "[NGRC(3, 1, 1)]", tmp_path / "series.npy")
    model = ngrc.NGRC(3, 1, 1).fit(series)
    assert model.feature_names_[0].startswith(("sqrt", "log"))
    np.testing.assert_allclose(found, model.forecast(1)[0], rtol=1e-4, strict=True)
