"""ngrc on the GPU, ngrc on the CPU, and the same jobs in PyTorch on CUDA: float64, host array to host array.

    python benches/gpu.py            # needs a GPU with float64 shaders; PyTorch joins in where it has CUDA
    python benches/gpu.py --check    # small sizes on any adapter: compares the answers, and shows no times

The PyTorch side follows resdag's method: build the features, multiply, and step in a loop.
"""

import argparse
import functools
import itertools
import statistics
import sys
import time

import ngrc
import numpy as np

try:
    import torch
except ImportError:
    torch = None

CHANNELS, ALPHA = 3, 1e-3
CUBIC, QUADRATIC = {"k": 4, "p": 3}, {"k": 2, "p": 2}
# Rows of features that PyTorch holds at a time. All ten million would take 36 GB, and their factors more.
CHUNK = 1 << 18


def ngrc_model(device, k, p):
    x, features = ngrc.reservoir_input(CHANNELS), ngrc.NGReservoir(CHANNELS, k=k, p=p, cumulative=True)
    readout = ngrc.CGReadoutLayer(features.feature_dim, CHANNELS, alpha=ALPHA)
    return ngrc.ESNModel(x, readout(features(x)), device=device)


def ngrc_fit(device, x, k, p):
    """The bias and then the other weights, with a row for each feature."""
    model = ngrc_model(device, k, p)
    ngrc.ESNTrainer(model).fit(x[: k - 1], x[k - 1 : -1], x[k:])
    return np.vstack([model.layers[1].bias, model.layers[1].weight.T[1:]])


def ngrc_forecast(device, weights, history, horizon, k, p):
    model = ngrc_model(device, k, p)
    model.layers[1].set_weights(weights.T, np.zeros(CHANNELS))
    return model.forecast(history, horizon=horizon)


@functools.cache
def factor_tables(device, variables, p):
    tuples = (itertools.combinations_with_replacement(range(variables), degree) for degree in range(2, p + 1))
    return [torch.tensor(list(factors), device=device) for factors in tuples]


def torch_features(taps, p):
    tables = factor_tables(taps.device, taps.shape[1], p)
    products = [functools.reduce(torch.mul, (taps[:, factor] for factor in table.T)) for table in tables]
    return torch.cat([torch.ones_like(taps[:, :1]), taps, *products], dim=1)


def torch_fit(device, x, k, p):
    x, gram, cross = torch.from_numpy(x).to(device), 0, 0
    for start in range(k, len(x), CHUNK):
        end = min(start + CHUNK, len(x))
        features = torch_features(torch.cat([x[start - lag : end - lag] for lag in range(1, k + 1)], dim=1), p)
        gram, cross = gram + features.T @ features, cross + features.T @ x[start:end]
    gram.diagonal()[1:] += ALPHA
    return torch.linalg.solve(gram, cross).cpu().numpy()


def torch_forecast(device, weights, history, horizon, k, p):
    weights, taps = torch.from_numpy(weights).to(device), torch.from_numpy(history).to(device).flip(1).flatten(1)
    forecast = taps.new_empty(len(taps), horizon, CHANNELS)
    for step in range(horizon):
        forecast[:, step] = row = torch_features(taps, p) @ weights
        taps = torch.cat([row, taps[:, : (k - 1) * CHANNELS]], dim=1)
    return forecast.cpu().numpy()


def median_seconds(job, repeats):
    def once():
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(repeats))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="compare the answers at small sizes, with no times")
    parser.add_argument("--repeats", type=int, default=5, help="timed runs of each job, after one that is not")
    options = parser.parse_args()
    adapter = next(iter(ngrc.devices()), None)
    if adapter is None or not adapter.float64:
        sys.exit("this needs an adapter with float64 shaders")
    if adapter.software and not options.check:
        sys.exit(f"{adapter.name} runs on the CPU, so its times say nothing about a GPU; --check compares answers")

    contenders = {"ngrc, CPU": (ngrc_fit, ngrc_forecast, "cpu"), "ngrc, GPU": (ngrc_fit, ngrc_forecast, "gpu")}
    print(f"ngrc {ngrc.__version__} on {adapter.name}, and on {ngrc.get_num_threads()} CPU threads")
    if torch and torch.cuda.is_available():
        print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
        contenders["PyTorch, CUDA"] = torch_fit, torch_forecast, "cuda"
    elif torch and options.check:
        contenders["PyTorch, CPU"] = torch_fit, torch_forecast, "cpu"
    else:
        print("PyTorch with CUDA is not installed, so it is left out")

    rows, batch, horizon = (20_000, 512, 200) if options.check else (10_000_000, 65_536, 200)
    clean = (ngrc.lorenz(rows)[0] - [0, 0, 24]) / 24
    # A little noise, as in measured data, keeps the normal equations sound for every contender.
    noisy = clean + 0.01 * np.random.default_rng(0).standard_normal(clean.shape)
    weights = ngrc_fit("cpu", clean[:20_000], **QUADRATIC)
    history = clean[: batch * QUADRATIC["k"]].reshape(batch, QUADRATIC["k"], CHANNELS)
    jobs = {
        f"fit of 455 cubic features to {rows:,} rows": lambda fit, _, on: fit(on, noisy, **CUBIC),
        f"{batch:,} forecasts of {horizon} steps, with 28 features": lambda _, forecast, on: forecast(
            on, weights, history, horizon, **QUADRATIC
        ),
    }
    for title, job in jobs.items():
        print(f"\n{title}")
        expected = job(*contenders["ngrc, CPU"])
        for name, contender in contenders.items():
            gap = np.abs(job(*contender) - expected).max()
            if not gap < 1e-4:
                sys.exit(f"{name} is {gap:.1e} from ngrc's answer on the CPU")
            line = f"  {name:<14} within {gap:.0e} of the CPU's answer"
            if not options.check:
                line += f"{1e3 * median_seconds(functools.partial(job, *contender), options.repeats):10.1f} ms"
            print(line)


if __name__ == "__main__":
    main()
