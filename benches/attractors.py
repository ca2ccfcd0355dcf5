"""Integrates chaotic systems of the dysts package: 10,000 samples each, 40 to a period.

usage: attractors.py NAMES.txt OUT.npz
"""

import json
import sys
from importlib.resources import files
from multiprocessing import Pool
from pathlib import Path

import dysts.flows
import numpy as np
from scipy.integrate import solve_ivp

META = json.loads((files("dysts") / "data/chaotic_attractors.json").read_text())
PER_PERIOD, SAMPLES, SKIP = 40, 10_000, 400


def integrate(name):
    system = getattr(dysts.flows, name)()
    times = META[name]["period"] / PER_PERIOD * np.arange(SAMPLES + SKIP)
    run = solve_ivp(
        lambda t, y: system.rhs(y, t), times[[0, -1]], np.ravel(system.ic), "DOP853", times, rtol=1e-11, atol=1e-11
    )
    return run.y.T[SKIP:]


if __name__ == "__main__":
    names = Path(sys.argv[1]).read_text().split()
    with Pool() as pool:
        np.savez(sys.argv[2], **dict(zip(names, pool.map(integrate, names, 1), strict=True)))
