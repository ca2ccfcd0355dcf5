"""Learn Lorenz's bifurcation diagram from six values of rho, with rho as a driver."""

import matplotlib.pyplot as plt
import ngrc
import numpy as np

DT, ROWS, SETTLE, HORIZON = 0.005, 2000, 8000, 12_000
TRAINED, UNSEEN = np.linspace(120, 170, 6), 135.0

series = [ngrc.lorenz(ROWS, dt=DT, rho=rho)[0] for rho in TRAINED]
model = ngrc.NGRC().fit(series, drivers=[np.full((ROWS, 1), rho) for rho in TRAINED])


def forecast(history, rho, horizon):
    held = np.full((len(history) + horizon, 1), rho)
    return model.forecast(horizon, history=history, history_drivers=held[: len(history)], drivers=held)


def peaks(z):
    """The maxima, each refined by a parabola through three rows."""
    at = np.flatnonzero((z[1:-1] > z[:-2]) & (z[1:-1] >= z[2:])) + 1
    return z[at] - (z[at + 1] - z[at - 1]) ** 2 / (8 * (z[at + 1] - 2 * z[at] + z[at - 1]))


truth = ngrc.lorenz(300 + 6000, dt=DT, rho=UNSEEN)[0]
held = ngrc.valid_prediction_time(forecast(truth[:300], UNSEEN, 6000), truth[300:]) * DT
print(f"at rho={UNSEEN}, which it never saw, the forecast held for {held:.1f} time units")

diagrams = {"Lorenz": {}, "learned": {}}
for rho in np.linspace(120, 170, 201):
    diagrams["Lorenz"][rho] = peaks(ngrc.lorenz(HORIZON - SETTLE, dt=DT, rho=rho, discard=SETTLE)[0, :, 2])
    nearest = series[abs(TRAINED - rho).argmin()]
    diagrams["learned"][rho] = peaks(forecast(nearest, rho, HORIZON)[SETTLE:, 2])

figure, axes = plt.subplots(1, 2, sharey=True, figsize=(11, 4.5), layout="constrained")
for ax, (title, diagram) in zip(axes, diagrams.items(), strict=True):
    rhos = np.repeat(list(diagram), [len(maxima) for maxima in diagram.values()])
    ax.plot(rhos, np.concatenate(list(diagram.values())), "k.", markersize=1)
    ax.set(title=title, xlabel="rho")
axes[0].set_ylabel("maxima of z")
axes[1].vlines(TRAINED, *axes[0].get_ylim(), "C1", alpha=0.5, label="trained here")
axes[1].legend()
figure.savefig("bifurcation.png")
