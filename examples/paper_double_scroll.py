"""Recover the double scroll and its fixed points with the model of Gauthier et al. (2021): 62 odd features."""

import matplotlib.pyplot as plt
import ngrc
import numpy as np
from scipy.optimize import brentq, fsolve

ROWS, HORIZON = 400, 8000
R1, R2, R4, BETA, IR = 1.2, 3.44, 0.193, 11.6, 2.25e-5

data = ngrc.double_scroll(ROWS + 2 + HORIZON, dt=0.25)[0]
history, truth = data[: ROWS + 2], data[ROWS + 2 :]

inp, layer = ngrc.reservoir_input(3), ngrc.NGReservoir(3, k=2, degrees=[3], include_constant=False)
increment = ngrc.CGReadoutLayer(layer.feature_dim, 3, bias=False, name="increment", alpha=1e-3)(layer(inp))
model = ngrc.ESNModel(inp, ngrc.Add()(inp, increment))
ngrc.ESNTrainer(model).fit((history[:1],), (history[1:-1],), {"increment": np.diff(history[1:], axis=0)})
forecast = model.forecast(history, horizon=HORIZON)

# At rest, I = V1 / R1 and V2 = R4 I.
drop = 1 - R4 / R1
v1 = brentq(lambda v: v / R1 - drop * v / R2 - 2 * IR * np.sinh(BETA * drop * v), 0.1, 2)
exact = np.outer([-v1, 0, v1], [1, R4 / R1, 1 / R1])
learned = np.array([fsolve(lambda v: model.forecast(np.array([v, v]), horizon=1)[0] - v, point) for point in exact])
print(f"the fixed points are within {np.linalg.norm(learned - exact, axis=1).max():.1e} of the circuit's")
print(f"deviations: forecast {forecast.std(0).round(3)}, truth {truth.std(0).round(3)}")

figure, axes = plt.subplots(1, 2, sharex=True, sharey=True, figsize=(9, 4), layout="constrained")
for ax, title, orbit, points in zip(axes, ("circuit", "model"), (truth, forecast), (exact, learned), strict=True):
    ax.plot(orbit[:, 0], orbit[:, 2], linewidth=0.2)
    ax.plot(points[:, 0], points[:, 2], "C3o", label="fixed points")
    ax.set(title=title, xlabel="V1", ylabel="I")
axes[0].legend()
figure.savefig("paper_double_scroll.png")
