"""Runs each script in examples/, and holds its results to the figures that it is there to show."""

import runpy
import subprocess
import sys
from pathlib import Path

import ngrc
import numpy as np
import pytest

matplotlib = pytest.importorskip("matplotlib")
plt = pytest.importorskip("matplotlib.pyplot")
pytest.importorskip("scipy")

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def script(request, tmp_path, monkeypatch):
    """The variables of the script that the test is named after, once it has saved its figure."""
    name = request.node.name.removeprefix("test_")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    variables = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    plt.close("all")
    assert plt.imread(f"{name}.png").std() > 0
    return variables


def test_every_script_with_a_figure_has_a_test():
    scripts = {path.stem for path in EXAMPLES.glob("*.py") if "savefig" in path.read_text(encoding="utf-8")}
    assert scripts and {f"test_{name}" for name in scripts} <= set(globals())


def test_demo(script):
    assert ngrc.valid_prediction_time(script["forecast"], script["truth"]) > 1000


def test_paper_lorenz(script):
    assert script["layer"].feature_dim == 28
    assert script["training_nrmse"] == pytest.approx(1.0e-4, rel=0.1)
    assert script["held"] > 2


def test_paper_inference(script):
    assert script["layer"].feature_dim == 45
    paper, searched = script["errors"].values()
    assert 1e-2 < np.median(paper) < 4e-2
    assert searched[-1] < 1.75e-2 and np.median(searched) < 1.75e-2


def test_paper_double_scroll(script):
    forecast, truth = script["forecast"], script["truth"]
    assert script["layer"].feature_dim == 62
    assert abs(script["learned"] - script["exact"]).max() < 0.01
    assert forecast.std(0) == pytest.approx(truth.std(0), rel=0.05)
    switches = [np.count_nonzero(np.diff(orbit[:, 0] > 0)) for orbit in (forecast, truth)]
    assert switches[0] == pytest.approx(switches[1], rel=0.25)


def test_mackey_glass(script):
    assert script["held"]["chosen"] > max(1000, 2 * script["held"]["consecutive"])


def test_bifurcation(script):
    assert script["UNSEEN"] not in script["TRAINED"] and script["held"] > 5
    true, learned = (np.array([[z.min(), z.max()] for z in one.values()]) for one in script["diagrams"].values())
    assert np.median(abs(learned - true)) < 0.5


def test_control(script):
    assert script["path"][-1] == pytest.approx([72**0.5, 72**0.5, 27], abs=1e-3)
    assert abs(script["forces"][-1]) < 1e-2 and np.std(script["path"][: script["FREE"]], axis=0).min() > 3


def test_echo_state(script):
    ours, network = script["held"].values()
    assert network[-1] > 5 and (np.array(ours) > network).all()


def test_lorenz96(script):
    held = script["held"]
    assert min(held["four taps"], held["searched"]) >= 10 > held["Barbosa and Gauthier's"] > 5


def test_kuramoto_sivashinsky(script):
    assert script["held"] > 20
    assert script["forecast"].std() == pytest.approx(script["truth"].std(), rel=0.2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
def test_many_sites_need_no_room_for_their_features():
    """As a matrix, the 136 features of these 10,000 sites and 100 rows would take 1,088 MB."""
    code = """
import ngrc, pathlib, re
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
series = ngrc.lorenz96(100, sites=10_000, discard=300)[0]
before = peak()
ngrc.NGRC(3, 1, 2, 1e-2, neighbors=2).fit(series).forecast(100)
print((peak() - before) / 1000)
"""
    megabytes = float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert megabytes < 100
