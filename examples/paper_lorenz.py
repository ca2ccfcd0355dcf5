"""Forecast the Lorenz system on the set-up of Gauthier et al. (2021): 28 features and 400 rows."""

import matplotlib.pyplot as plt
import ngrc
import numpy as np
from scipy.integrate import solve_ivp

DT, WARMUP, ROWS, HORIZON, EXPONENT = 0.025, 200, 400, 4000, 0.906
START = (17.67715816276679, 12.931379185960404, 43.91404334248268)


def flow(_, v):
    return 10 * (v[1] - v[0]), v[0] * (28 - v[2]) - v[1], v[0] * v[1] - 8 / 3 * v[2]


# The paper's integrator is coarse, and its error is part of the published figure.
end = WARMUP + ROWS
times = DT * np.arange(end + HORIZON)
data = solve_ivp(flow, (0, times[-1]), START, "RK23", times).y.T
warmup, train, target, truth = data[: WARMUP - 1], data[WARMUP - 1 : end - 1], data[WARMUP:end], data[end:]

inp, layer = ngrc.reservoir_input(3), ngrc.NGReservoir(3, k=2, p=2)
increment = ngrc.CGReadoutLayer(layer.feature_dim, 3, bias=False, name="increment", alpha=2.5e-6)(layer(inp))
model = ngrc.ESNModel(inp, ngrc.Add()(inp, increment))
ngrc.ESNTrainer(model).fit((warmup,), (train,), {"increment": target - train})

model.warmup(warmup)
training_nrmse = ngrc.rmse(model(train), target) / data.std()
forecast = model.forecast(data[:end], horizon=HORIZON)
held = ngrc.valid_prediction_time(forecast, truth) * DT * EXPONENT
print(f"training NRMSE {training_nrmse:.2e}; the forecast held for {held:.1f} Lyapunov times")

figure, axes = plt.subplot_mosaic("xa;ya;za", figsize=(10, 4), width_ratios=(2, 1), layout="constrained")
for channel, name in enumerate("xyz"):
    axes[name].plot(times[:400] * EXPONENT, truth[:400, channel], "k", label="truth")
    axes[name].plot(times[:400] * EXPONENT, forecast[:400, channel], "C1--", label="forecast")
    axes[name].set_ylabel(name)
axes["x"].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
axes["z"].set_xlabel("Lyapunov times")
axes["a"].plot(forecast[:, 0], forecast[:, 2], "C1", linewidth=0.3)
axes["a"].set(xlabel="x", ylabel="z", title="the forecast's attractor")
figure.savefig("paper_lorenz.png")
