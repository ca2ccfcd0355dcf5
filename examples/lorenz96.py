"""Forecast 40-site Lorenz-96 from 1,000 rows, with one local model that every site shares."""

import matplotlib.pyplot as plt
import ngrc
import numpy as np

DT, EXPONENT, ROWS, HISTORY, HORIZON, STARTS = 0.01, 1.68, 1000, 200, 1500, 10

data = ngrc.lorenz96(ROWS + STARTS * HORIZON, sites=40, forcing=8, dt=DT)[0]
model = ngrc.NGRC(neighbors=2).fit(data[:ROWS])

origins = ROWS + HORIZON * np.arange(STARTS)
truths = [data[origin : origin + HORIZON] for origin in origins]
forecasts = model.forecast(HORIZON, history=[data[origin - HISTORY : origin] for origin in origins], on_divergence="nan")
held = np.array(list(map(ngrc.valid_prediction_time, forecasts, truths))) * DT * EXPONENT
print(f"k={model.k_}, s={model.s_}, p={model.p_} held for {held.mean():.1f} ± {held.std():.1f} Lyapunov times")

figure, axes = plt.subplots(3, sharex=True, figsize=(9, 6), layout="constrained")
panels = {"truth": truths[0], "forecast": forecasts[0], "error": forecasts[0] - truths[0]}
for ax, (title, field) in zip(axes, panels.items(), strict=True):
    extent = (0, HORIZON * DT * EXPONENT, 0, 40)
    image = ax.imshow(field.T, "RdBu_r", aspect="auto", origin="lower", extent=extent, vmin=-12, vmax=12)
    ax.set(title=title, ylabel="site")
axes[2].set_xlabel("Lyapunov times")
figure.colorbar(image, ax=axes)
figure.savefig("lorenz96.png")
