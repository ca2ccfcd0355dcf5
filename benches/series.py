"""Default NGRC() on measured series, beside a linear autoregression.  usage: series.py [--peers-only]

Trains on the first 70%, forecasts from 60 origins in the rest, and compares RMSE.
"""

import sys

import numpy as np
from reservoirpy.datasets import santafe_laser
from statsmodels import datasets
from statsmodels.tsa.ar_model import ar_select_order


def dataset(name):
    return getattr(datasets, name).load_pandas().data


# name: series, horizon, the largest allowed ratio of ngrc's error to the autoregression's
SERIES = {
    "laser": (santafe_laser().ravel()[:6000], 25, 0.3),
    "sunspots": (dataset("sunspots")["SUNACTIVITY"], 6, 1.05),
}


def autoregression(train):
    lags = max(ar_select_order(train, min(60, len(train) // 8), ic="aic").ar_lags or [1])
    rows = np.lib.stride_tricks.sliding_window_view(train, lags + 1)
    weights = np.linalg.lstsq(np.c_[rows[:, :-1], np.ones(len(rows))], rows[:, -1])[0]

    def forecast(history, horizon):
        out = list(history[-lags:])
        for _ in range(horizon):
            out.append(np.r_[out[-lags:], 1] @ weights)
        return out[lags:]

    return forecast


def product(train):
    import ngrc

    model = ngrc.NGRC().fit(train)
    return lambda history, horizon: model.forecast(horizon, history=history)


def rmse(fit, x, horizon):
    split = int(0.7 * len(x))
    forecast = fit(x[:split])
    origins = np.unique(np.linspace(split, len(x) - horizon, 60).astype(int))
    return np.sqrt(np.mean([(forecast(x[:t], horizon) - x[t : t + horizon]) ** 2 for t in origins]))


def main(table, args):
    short = []
    for name, (series, horizon, most) in table.items():
        series = np.asarray(series, float)
        linear = rmse(autoregression, series, horizon)
        print(f"{name}: autoregression {linear:.4g}")
        if "--peers-only" not in args:
            ratio = rmse(product, series, horizon) / linear
            print(f"{name}: ngrc/autoregression {ratio:.2f}")
            if not ratio <= most:
                short.append(f"{name} {ratio:.2f}>{most}")
    if "--peers-only" not in args:
        print("; ".join(short) or "none falls short")
    return bool(short)


if __name__ == "__main__":
    sys.exit(main(SERIES, sys.argv[1:]))
