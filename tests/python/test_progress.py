"""Each case starts work that would last minutes, and interrupts it soon after a bar is due."""

import io
import signal
import sys
import types

import ngrc
import numpy as np
import pytest
from ngrc import _progress

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def written(monkeypatch, stream, work, until=lambda: False):
    def tick(*_):
        ticks.append(None)
        if until() or len(ticks) > 600:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    ticks, before = [], signal.signal(signal.SIGALRM, tick)
    monkeypatch.setattr(sys, "stderr", stream)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            work()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    return stream.getvalue()


@pytest.fixture
def shown(monkeypatch):
    """Each time that the native module has called on its bar."""
    calls, show = [], _progress.Bar.show
    monkeypatch.setattr(_progress.Bar, "show", lambda *args: (show(*args), calls.append(args)))
    return calls


def long_fit(progress):
    series = np.broadcast_to(np.random.default_rng(0).standard_normal((20_000, 8)), (500, 20_000, 8))
    return lambda: ngrc.NGRC(6, 1, 2, 1.0, progress=progress).fit(series)


def test_a_long_call_of_the_graph_draws_a_bar_and_clears_it(monkeypatch, shown):
    series = np.broadcast_to(np.random.default_rng(0).standard_normal((20_000, 8)), (500, 20_000, 8))
    layer, source = ngrc.NGReservoir(8, k=6), ngrc.reservoir_input(8)
    trainer = ngrc.ESNTrainer(ngrc.ESNModel(source, ngrc.CGReadoutLayer(layer.feature_dim, 8)(layer(source))))
    text = written(monkeypatch, Terminal(), lambda: trainer.fit((series[:, :9],), (series,), series), lambda: shown)
    assert "summing moments" in text and "%|" in text
    assert not text.split("\r")[-2].strip()


@pytest.mark.parametrize(
    ("progress", "stream", "drawn"), [("auto", io.StringIO, False), (False, Terminal, False), (True, io.StringIO, True)]
)
def test_the_estimator_follows_its_setting(monkeypatch, shown, progress, stream, drawn):
    assert bool(written(monkeypatch, stream(), long_fit(progress), lambda: shown)) == drawn
    assert shown


def test_a_notebook_gets_a_bar(monkeypatch, capsys):
    shell = types.SimpleNamespace(kernel=object(), config={})
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    bar = _progress.Bar()
    bar.show("searching", 31, 30)
    bar.show("working", 0, 0)
    bar.close()
    text = capsys.readouterr().err
    assert "searching: 100%" in text and "working" in text


def test_a_short_call_opens_no_bar(shown, x):
    ngrc.NGRC(2, 1, 2, 1e-6, progress=True).fit(x).forecast(10)
    assert not shown


def test_other_settings_are_refused(x):
    with pytest.raises(ValueError, match="progress"):
        ngrc.NGRC(progress="loud").fit(x)
