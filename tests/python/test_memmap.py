"""A file that is larger than the memory allowed is read in place."""

import subprocess
import sys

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
    for model in ngrc.NGRC(2, 1, 1, 1e-9), ngrc.NGRC([1, 2], 1, 1):
        print(*model.fit(series).forecast(1)[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts every private mapping against RLIMIT_DATA")
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "C"), ("f8", "F")])
def test_a_memory_mapped_series_is_not_copied(dtype, order, tmp_path):
    period = np.sin(2 * np.pi * np.arange(128)[:, None] * [1, 3] / 128 + 1).astype(dtype)
    path = tmp_path / "series.npy"
    np.save(path, np.asarray(np.tile(period, (2 * ALLOWED // period.nbytes, 1)), order=order))
    run = subprocess.run([sys.executable, "-c", SCRIPT, path], capture_output=True, text=True)
    path.unlink()
    assert run.returncode == 0, run.stderr
    np.testing.assert_allclose(np.array(run.stdout.split(), float), np.tile(period[0], 2), atol=1e-5)
