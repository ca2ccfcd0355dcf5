"""speed.py's jobs on other shapes and lengths, and with a driver.  usage: shapes.py [--peers-only] [WORKLOAD...]

Each has the ratios of the most similar workload in speed.py. A driver is one of the three channels, joined to the
others by Concatenate, so the feature counts stay 28 and 455.
"""

import sys
from dataclasses import replace

import speed
from contenders import Shape


def driven(name):
    job, shape, *rest = speed.WORKLOADS[name]
    return job, replace(shape, drivers=1), *rest


def like(name, shape, length, batch=1):
    job, *_, to_library, to_handmade = speed.WORKLOADS[name]
    return job, shape, length, batch, to_library, to_handmade


WORKLOADS = {
    "features-one-channel": like("features-long", Shape(1, 8, 2, s=3), 300_000),
    "features-octic": like("features-cubic", Shape(3, 1, 8), 100_000),
    "fit-linear": like("fit-wide", Shape(12, 10, 1), 200_000),
    "fit-one-channel": like("fit-long", Shape(1, 8, 2), 500_000),
    "fit-spaced": like("fit-cubic", Shape(2, 5, 3, s=7), 100_000),
    "fit-many-channels": like("fit-wide", Shape(16, 2, 2), 50_000),
    "fit-quintic": like("fit-cubic", Shape(3, 2, 5), 50_000),
    "fit-octic": like("fit-wide", Shape(3, 1, 8), 100_000),
    "fit-few-rows": like("fit-short", Shape(4, 3, 2), 1_000),
    "fit-many-series": like("fit-wide", Shape(3, 3, 2), 140, 2_000),
    "forecast-one-channel": like("forecast-one", Shape(1, 8, 2, s=3), 10_000),
    "forecast-many-channels": like("forecast-cubic", Shape(12, 2, 2), 5_000),
    "forecast-quintic": like("forecast-cubic", Shape(2, 2, 5, s=4), 10_000),
    "forecast-batch-linear": like("forecast-batch", Shape(5, 6, 1), 700, 300),
    "forecast-batch-spaced": like("forecast-batch-cubic", Shape(2, 5, 3, s=7), 1_000, 100),
    **{f"driven-{name}": driven(name) for name in ("fit-long", "fit-cubic", "forecast-one", "forecast-batch")},
}

if __name__ == "__main__":
    sys.exit(speed.main(WORKLOADS, sys.argv[1:]))
