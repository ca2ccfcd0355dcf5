"""NG-RC beside an echo-state network: how long each forecasts Lorenz, by the rows that it learned from."""

import itertools

import matplotlib.pyplot as plt
import ngrc
import numpy as np

DT, EXPONENT, UNITS, WARMUP, HORIZON = 0.02, 0.906, 300, 100, 2000
LENGTHS = (250, 500, 1000, 2000, 4000)

data = ngrc.lorenz(max(LENGTHS), dt=DT)[0]
validation, test = (
    np.concatenate([ngrc.lorenz(WARMUP + HORIZON, dt=DT, seed=seed, discard=3000) for seed in seeds])
    for seeds in (range(1, 4), range(4, 13))
)


def lyapunov_times(forecast):
    return ngrc.valid_prediction_time(forecast, test[:, WARMUP:]) * DT * EXPONENT


def echo_state_network(train, radius, alpha):
    # Inputs are scaled down, to keep the units away from saturation.
    inp = ngrc.reservoir_input(3)
    states = ngrc.ESNLayer(UNITS, 3, spectral_radius=radius)(ngrc.Standardize(3, train.mean(0), 3 * train.std(0))(inp))
    model = ngrc.ESNModel(inp, ngrc.CGReadoutLayer(UNITS, 3, name="next", alpha=alpha)(states))
    ngrc.ESNTrainer(model).fit((train[:50],), (train[50:-1],), {"next": train[51:]})
    return lambda runs: model.forecast(runs[:, :WARMUP], horizon=HORIZON, on_divergence="nan")


held = {"NGRC()": [], f"echo-state network, {UNITS} units": []}
for rows in LENGTHS:
    ours = ngrc.NGRC().fit(data[:rows]).forecast(HORIZON, history=test[:, :WARMUP], on_divergence="nan")
    grid = [echo_state_network(data[:rows], *pair) for pair in itertools.product((0.1, 0.5), (1e-14, 1e-9))]
    tuned = max(grid, key=lambda network: ngrc.valid_prediction_time(network(validation), validation[:, WARMUP:]))
    for times, forecast in zip(held.values(), (ours, tuned(test)), strict=True):
        times.append(lyapunov_times(forecast))

figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
for name, times in held.items():
    print(f"{name}: {np.round(times, 1)} Lyapunov times from {LENGTHS} rows")
    ax.semilogx(LENGTHS, times, "o-", label=name)
ax.set(xlabel="training rows", ylabel="Lyapunov times held", ylim=0)
ax.set_xticks(LENGTHS, LENGTHS)
ax.minorticks_off()
ax.legend()
figure.savefig("echo_state.png")
