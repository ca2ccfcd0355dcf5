"""Forecast 40-site Lorenz-96 from 1,000 rows, with one local model that every site shares."""

import matplotlib.pyplot as plt
import ngrc
import numpy as np

DT, EXPONENT, ROWS, HISTORY, HORIZON, STARTS = 0.01, 1.68, 1000, 200, 1500, 10

data = ngrc.lorenz96(ROWS + STARTS * HORIZON, sites=40, forcing=8, dt=DT)[0]
origins = ROWS + HORIZON * np.arange(STARTS)
histories, truths = [data[at - HISTORY : at] for at in origins], [data[at : at + HORIZON] for at in origins]

models = {
    "Barbosa and Gauthier's": ngrc.NGRC(k=3, s=1, p=2, alpha=1e-2, neighbors=2),
    "four taps": ngrc.NGRC(k=4, s=1, p=2, alpha=1e-8, neighbors=2),
    "searched": ngrc.NGRC(neighbors=2),
}
held = {}
for name, model in models.items():
    forecasts = model.fit(data[:ROWS]).forecast(HORIZON, history=histories, on_divergence="nan")
    held[name] = np.mean(list(map(ngrc.valid_prediction_time, forecasts, truths))) * DT * EXPONENT
    print(f"{name} (k={model.k_}, s={model.s_}, p={model.p_}) held for {held[name]:.1f} Lyapunov times")

figure, axes = plt.subplots(3, sharex=True, figsize=(9, 6), layout="constrained")
panels = {"truth": truths[0], "the searched model's forecast": forecasts[0], "error": forecasts[0] - truths[0]}
for ax, (title, field) in zip(axes, panels.items(), strict=True):
    extent = (0, HORIZON * DT * EXPONENT, 0, 40)
    image = ax.imshow(field.T, "RdBu_r", aspect="auto", origin="lower", extent=extent, vmin=-12, vmax=12)
    ax.set(title=title, ylabel="site")
axes[2].set_xlabel("Lyapunov times")
figure.colorbar(image, ax=axes)
figure.savefig("lorenz96.png")
