"""Fit a model to the Lorenz system, forecast it, and say how long the forecast held."""

import ngrc

DT, LYAPUNOV_EXPONENT = 0.02, 0.906

data = ngrc.lorenz(5000, dt=DT)
warmup, train, target, history, truth = ngrc.prepare_esn_data(data, 20, 3000, val_steps=1000, normalize=True)

layer, inp = ngrc.NGReservoir(input_dim=3, k=2, p=2), ngrc.reservoir_input(3)
model = ngrc.ESNModel(inp, ngrc.CGReadoutLayer(layer.feature_dim, 3, name="next")(layer(inp)))
ngrc.ESNTrainer(model).fit((warmup,), (train,), {"next": target})
print(model.summary())

steps = ngrc.valid_prediction_time(model.forecast(history, horizon=1000), truth)
print(f"The forecast held for {steps:.0f} steps, or {steps * DT * LYAPUNOV_EXPONENT:.1f} Lyapunov times.")
