"""Times ngrc beside each peer in one run.  usage: speed.py [--peers-only] [WORKLOAD...]

Exits 0 where every workload reaches its two ratios and agrees with the numba baseline.
"""

import contextlib
import sys
import time

import numpy as np
from contenders import PEERS, WARMUP, Ngrc, Shape

import kernels

SMALL, CUBIC = Shape(3, 2, 2), Shape(3, 4, 3)
# name: job, shape, samples or horizon, batch, least speed-up over the best library, and over numba+BLAS
WORKLOADS = {
    "features-short": ("features", SMALL, 500, 1, 10, 1),
    "features-long": ("features", SMALL, 1_000_000, 1, 10, 0.9),
    "features-cubic": ("features", CUBIC, 50_000, 1, 20, 0.9),
    "fit-short": ("fit", SMALL, 3_000, 1, 4, 2),
    "fit-long": ("fit", SMALL, 1_000_000, 1, 45, 5),
    "fit-lorenz": ("fit-lorenz", Shape(3, 2, 2, alpha=1e-6), 1_000_000, 1, 20, 2),
    "fit-cubic": ("fit", CUBIC, 100_000, 1, 60, 10),
    "fit-wide": ("fit", Shape(10, 6, 2), 30_000, 1, 20, 5),
    "forecast-one": ("forecast", SMALL, 10_000, 1, 6, 1.5),
    "forecast-cubic": ("forecast", CUBIC, 10_000, 1, 6, 2),
    "forecast-batch": ("forecast", SMALL, 1_000, 1024, 25, 4),
    "forecast-batch-cubic": ("forecast", CUBIC, 500, 256, 25, 5),
}


def signal(samples, channels):
    """Noisy tones: any shape fits them to a bounded model, so no clock runs on inf or denormals."""
    rng = np.random.default_rng(1)
    t = np.arange(samples)[:, None]
    tones = np.sin(t * rng.uniform(0.05, 0.4, channels) + rng.uniform(0, 6, channels))
    return (0.2 + tones + 0.05 * rng.standard_normal((samples, channels)))[None]


def fastest(call, budget=1.0):
    began, best, runs = time.perf_counter(), np.inf, 0
    while runs < 2 or (time.perf_counter() - began < budget and runs < 300):
        start = time.perf_counter()
        call()
        best, runs = min(best, time.perf_counter() - start), runs + 1
        if best > 3:
            break
    return best


def measure(contender, job, shape, length, batch):
    """Seconds for the job, and a short forecast to check that the work was really done."""
    model = contender(shape)
    samples = 20_000 if job == "forecast" else length
    x = kernels.lorenz(samples)[None] if job == "fit-lorenz" else signal(samples, shape.d)
    if job == "fit" and batch > 1:
        x = signal(batch * samples, shape.d).reshape(batch, samples, shape.d)
    if job == "features":
        model.features(x[:, :99])
        return fastest(lambda: model.features(x)), None
    model.fit(x if job == "forecast" else x[:, :5000])
    if job.startswith("fit"):
        seconds = fastest(lambda: model.fit(x))
    else:
        starts = np.stack([x[0, 7 * b : 7 * b + WARMUP] for b in range(batch)])
        model.forecast(starts, 2)
        seconds = fastest(lambda: model.forecast(starts, length))
    return seconds, model.forecast(x[:1, -WARMUP:], 5)


def main(table, args):
    contenders = PEERS if "--peers-only" in args else {**PEERS, "ngrc": Ngrc}
    short = []
    for name in [a for a in args if not a.startswith("--")] or table:
        *work, to_library, to_handmade = table[name]
        seconds, answers = {}, {}
        for label, contender in contenders.items():
            time.sleep(0.3)  # lets the last contender's worker threads stop spinning
            with contextlib.suppress(NotImplementedError):
                seconds[label], answers[label] = measure(contender, *work)
        print(name, " ".join(f"{k}={v * 1e3:.4g}ms" for k, v in seconds.items()), flush=True)
        if "ngrc" not in seconds:
            continue
        ours, handmade = seconds.pop("ngrc"), seconds.pop("numba+BLAS")
        ratios = min(seconds.values()) / ours, handmade / ours
        right = answers["ngrc"] is None or np.allclose(answers["ngrc"], answers["numba+BLAS"], atol=1e-4)
        verdict = f"{ratios[0]:.1f}x of {to_library}, {ratios[1]:.1f}x of {to_handmade}" if right else "WRONG"
        print(f"  {verdict}", flush=True)
        if not right or ratios[0] < to_library or ratios[1] < to_handmade:
            short.append(f"{name} {verdict}")
    if "ngrc" in contenders:
        print("; ".join(short) or "all ratios reached")
    return bool(short)


if __name__ == "__main__":
    sys.exit(main(WORKLOADS, sys.argv[1:]))
