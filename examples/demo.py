"""Fit a model to the Lorenz system, forecast it, and say how long the forecast held."""

import ngrc

DT, LYAPUNOV_EXPONENT = 0.02, 0.906

series = ngrc.lorenz(6000, dt=DT)[0]
model = ngrc.NGRC().fit(series[:3000])
print(model.summary())

steps = ngrc.valid_prediction_time(model.forecast(3000), series[3000:])
print(f"The forecast held for {steps:.0f} steps, or {steps * DT * LYAPUNOV_EXPONENT:.1f} Lyapunov times.")
