"""Learn the Kuramoto-Sivashinsky equation with a local model, and forecast the whole field."""

import matplotlib.pyplot as plt
import ngrc

DT, SITES, LENGTH, ROWS, HORIZON = 0.25, 64, 60.0, 1000, 800

data = ngrc.kuramoto_sivashinsky(ROWS + HORIZON, sites=SITES, length=LENGTH, dt=DT)[0]
model = ngrc.NGRC(neighbors=4).fit(data[:ROWS])
forecast, truth = model.forecast(HORIZON, on_divergence="nan"), data[ROWS:]
held = ngrc.valid_prediction_time(forecast, truth) * DT
print(f"k={model.k_}, s={model.s_}, p={model.p_} held for {held:.0f} time units")

figure, axes = plt.subplots(3, sharex=True, figsize=(9, 6), layout="constrained")
for ax, (title, field) in zip(axes, {"truth": truth, "forecast": forecast, "error": forecast - truth}.items(), strict=True):
    extent = (0, HORIZON * DT, 0, LENGTH)
    image = ax.imshow(field.T, "RdBu_r", aspect="auto", origin="lower", extent=extent, vmin=-3, vmax=3)
    ax.set(title=title, ylabel="x")
axes[2].set_xlabel("time")
figure.colorbar(image, ax=axes)
figure.savefig("kuramoto_sivashinsky.png")
