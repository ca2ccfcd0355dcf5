"""Fit a model to the Lorenz system, forecast it, say how long the forecast held, and draw it."""

import ngrc
from matplotlib.figure import Figure
from ngrc import plot

DT, LYAPUNOV_EXPONENT = 0.02, 0.906

series = ngrc.lorenz(6000, dt=DT)[0]
model = ngrc.NGRC().fit(series[:3000])
print(model.summary())

forecast, truth = model.forecast(3000), series[3000:]
steps = ngrc.valid_prediction_time(forecast, truth)
print(f"The forecast held for {steps:.0f} steps, or {steps * DT * LYAPUNOV_EXPONENT:.1f} Lyapunov times.")

figure = Figure(figsize=(11, 3), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=(3, 1))
shown = int(1.5 * steps) + 100
plot.forecast(forecast[:shown], truth[:shown], dt=DT * LYAPUNOV_EXPONENT, ax=left).set(
    xlabel="Lyapunov times", ylabel="x"
)
plot.attractor(forecast, truth, ax=right).set(xlabel="x", ylabel="z")
figure.savefig("demo.png", dpi=90)
print("The picture is in demo.png.")
