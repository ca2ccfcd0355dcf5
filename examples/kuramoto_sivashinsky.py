"""Learn the Kuramoto-Sivashinsky equation with a local model, and forecast the whole field."""

import matplotlib.pyplot as plt
import ngrc
import numpy as np

DT, SITES, LENGTH, ROWS, HORIZON = 0.05, 64, 60.0, 2000, 3000

data = ngrc.kuramoto_sivashinsky(ROWS + HORIZON, sites=SITES, length=LENGTH, dt=DT, discard=4000)[0]
# The field is smooth, so only a little added noise teaches the model to damp ripples from site to site.
noise = 1e-3 * np.random.default_rng(0).standard_normal((ROWS, SITES))
model = ngrc.NGRC(k=1, s=1, p=2, alpha=1e-2, neighbors=7).fit(data[:ROWS] + noise)
forecast, truth = model.forecast(HORIZON, history=data[:ROWS]), data[ROWS:]
held = ngrc.valid_prediction_time(forecast, truth) * DT
print(f"the forecast held for {held:.0f} time units")

figure, axes = plt.subplots(3, sharex=True, figsize=(9, 6), layout="constrained")
panels = {"truth": truth, "forecast": forecast, "error": forecast - truth}
for ax, (title, field) in zip(axes, panels.items(), strict=True):
    extent = (0, HORIZON * DT, 0, LENGTH)
    image = ax.imshow(field.T, "RdBu_r", aspect="auto", origin="lower", extent=extent, vmin=-3, vmax=3)
    ax.set(title=title, ylabel="x")
axes[2].set_xlabel("time")
figure.colorbar(image, ax=axes)
figure.savefig("kuramoto_sivashinsky.png")
