"""Forecast Mackey-Glass with taps chosen around its delay, beside as many consecutive taps."""

import matplotlib.pyplot as plt
import ngrc
import numpy as np

WARMUP, ROWS, HORIZON = 20, 3000, 2500
TAPS = {"chosen": [0, 1, 16, 17, 18], "consecutive": [0, 1, 2, 3, 4]}

data = ngrc.mackey_glass(ROWS + HORIZON, tau=17)[0]
history, truth = data[:ROWS], data[ROWS:]

figure, axes = plt.subplots(2, sharex=True, figsize=(10, 4.5), layout="constrained")
held = {}
for ax, (name, taps) in zip(axes, TAPS.items(), strict=True):
    inp, layer = ngrc.reservoir_input(1), ngrc.NGReservoir(1, taps=taps, p=5, cumulative=True)
    features = layer(ngrc.Standardize(1)(inp))
    model = ngrc.ESNModel(inp, ngrc.CGReadoutLayer(layer.feature_dim, 1, name="next", alpha=1e-8)(features))
    ngrc.ESNTrainer(model).fit((history[:WARMUP],), (history[WARMUP:-1],), {"next": history[WARMUP + 1 :]})
    forecast = model.forecast(history, horizon=HORIZON, on_divergence="nan")
    held[name] = ngrc.valid_prediction_time(forecast, truth)
    print(f"{name} taps {taps} held for {held[name]:.0f} steps")
    ax.plot(truth, "k", linewidth=0.8, label="truth")
    ax.plot(np.clip(forecast, 0, 2), "C1--", linewidth=0.8, label="forecast")
    ax.set(title=f"taps {taps}: held for {held[name]:.0f} steps", ylabel="x", ylim=(0.1, 1.4))
axes[1].set_xlabel("steps")
axes[0].legend(loc="lower left", ncols=2)
figure.savefig("mackey_glass.png")
