"""Times a 500-unit echo-state model beside resdag and reservoirpy.  usage: echo.py [--compile]

All run in float64 at one density. Each peer runs in several configurations, and the fastest at each job counts.
`--compile` adds resdag's torch.compile forecast, which needs a C++ compiler. Exits 0 where both ratios are reached.
"""

import sys
import time
import warnings
from functools import partial

import ngrc
import numpy as np
import resdag
import torch
from contenders import WARMUP, GraphApi, Shape
from reservoirpy.nodes import Reservoir, Ridge
from speed import fastest, signal

UNITS, DENSITY, RADIUS, ALPHA, CHANNELS = 500, 0.1, 0.9, 1e-3, 3
ROWS, HORIZON = 20_000, 5_000
TARGETS = {"fit": 2, "forecast": 3}
THREADS = torch.get_num_threads()


class EchoGraph(GraphApi):
    def __init__(self, lib, wrap, reservoir, readout):
        self.lib, self.shape, self.wrap = lib, Shape(CHANNELS, 1, 1), wrap
        inp = lib.reservoir_input(CHANNELS)
        self.model = lib.ESNModel(inp, readout(UNITS, CHANNELS, name="output", alpha=ALPHA)(reservoir(inp)))


def ours():
    reservoir = ngrc.ESNLayer(UNITS, CHANNELS, spectral_radius=RADIUS, density=DENSITY)
    return EchoGraph(ngrc, lambda x: x, reservoir, ngrc.CGReadoutLayer)


def in_resdag(sparse, threads, compiled=False):
    torch.set_num_threads(threads)
    topology = "erdos_renyi", {"p": DENSITY}
    reservoir = resdag.ESNLayer(UNITS, CHANNELS, spectral_radius=RADIUS, topology=topology, sparse=sparse, seed=0)
    graph = EchoGraph(resdag, torch.from_numpy, reservoir, resdag.CholeskyReadoutLayer)
    graph.model.double()
    graph.model.forecast = partial(graph.model.forecast, compile=compiled)
    return graph


class InReservoirpy:
    """Calls the two nodes directly, which spares each step the Model's bookkeeping."""

    def __init__(self, sparse):
        self.reservoir = Reservoir(UNITS, sr=RADIUS, rc_connectivity=DENSITY, input_connectivity=1.0, seed=0)
        self.reservoir.initialize(np.zeros((1, CHANNELS)))
        if not sparse:
            self.reservoir.W = self.reservoir.W.toarray()

    def fit(self, x):
        self.reservoir.reset()
        self.readout = Ridge(ridge=ALPHA).fit(self.reservoir.run(x[0, :-1]), x[0, 1:], warmup=WARMUP)

    def forecast(self, history, horizon):
        self.reservoir.reset()
        out = [self.readout.step(self.reservoir.run(history[0])[-1])]
        for _ in range(horizon - 1):
            out.append(self.readout.step(self.reservoir.step(out[-1])))
        return np.array(out)[None]


def measure(model):
    """Seconds for each job, once a short forecast shows that the model has learnt the signal."""
    x = signal(ROWS + 5, CHANNELS)
    train, history = x[:, :ROWS], x[:, ROWS - WARMUP : ROWS]
    model.fit(train)
    if not abs(model.forecast(history, 5) - x[:, ROWS:]).mean() < 0.2:
        sys.exit("WRONG: the forecast misses the signal")
    return {"fit": fastest(lambda: model.fit(train)), "forecast": fastest(lambda: model.forecast(history, HORIZON))}


def main(args):
    torch.set_grad_enabled(False)
    warnings.filterwarnings("ignore", "Sparse")
    contenders = {}
    for storage, sparse in {"dense": False, "sparse": True}.items():
        contenders[f"reservoirpy {storage}"] = partial(InReservoirpy, sparse)
        for threads in sorted({1, THREADS}):
            contenders[f"resdag {storage} threads={threads}"] = partial(in_resdag, sparse, threads)
    if "--compile" in args:
        contenders["resdag compiled"] = partial(in_resdag, False, THREADS, compiled=True)
    seconds = {}
    for label, build in {**contenders, "ngrc": ours}.items():
        time.sleep(0.3)  # lets the last contender's worker threads stop spinning
        seconds[label] = measure(build())
        print(label, " ".join(f"{job}={value * 1e3:.4g}ms" for job, value in seconds[label].items()), flush=True)
    ratios = {job: min(seconds[label][job] for label in contenders) / seconds["ngrc"][job] for job in TARGETS}
    print("; ".join(f"{job} {ratios[job]:.1f}x of {least}" for job, least in TARGETS.items()))
    return any(ratios[job] < least for job, least in TARGETS.items())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
