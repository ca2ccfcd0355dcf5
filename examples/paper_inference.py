"""Infer Lorenz's z from x and y, from 400 rows: the model of Gauthier et al. (2021) beside ``NGRC()``."""

import matplotlib.pyplot as plt
import ngrc
import numpy as np
from scipy.integrate import solve_ivp

DT, WARMUP, ROWS, TEST, STARTS = 0.05, 100, 400, 900, 5
START = (17.67715816276679, 12.931379185960404, 43.91404334248268)


def flow(_, v):
    return 10 * (v[1] - v[0]), v[0] * (28 - v[2]) - v[1], v[0] * v[1] - 8 / 3 * v[2]


end = WARMUP + ROWS
times = DT * np.arange(STARTS * ROWS + WARMUP + TEST)
data = solve_ivp(flow, (0, times[-1]), START, "RK23", times).y.T

errors = {"the paper's model": [], "NGRC()": []}
# The paper's own start comes last, and is the one that is drawn.
for start in reversed(range(STARTS)):
    xy, z = np.hsplit(data[start * ROWS :][: end + TEST], [2])
    inp, layer = ngrc.reservoir_input(2), ngrc.NGReservoir(2, k=4, s=5, p=2)
    paper = ngrc.ESNModel(inp, ngrc.CGReadoutLayer(layer.feature_dim, 1, bias=False, name="z", alpha=0.05)(layer(inp)))
    ngrc.ESNTrainer(paper).fit((xy[:WARMUP],), (xy[WARMUP:end],), {"z": z[WARMUP:end]})
    searched = ngrc.NGRC().fit(xy[WARMUP:end], z[WARMUP:end])
    inferred = dict(zip(errors, (paper(xy[end:]), searched.predict(xy)[end:]), strict=True))
    for name, values in inferred.items():
        errors[name].append(ngrc.nrmse(values, z[end:]))
for name, values in errors.items():
    print(f"{name}: NRMSE {values[-1]:.2e}; median of {STARTS} starts {np.median(values):.2e}, worst {max(values):.2e}")

figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(9, 5), layout="constrained")
top.plot(times[:300], z[end:][:300], "k", label="truth")
top.plot(times[:300], inferred["NGRC()"][:300], "C1--", label="NGRC()")
for name, values in inferred.items():
    bottom.semilogy(times[:300], abs(values - z[end:])[:300], label=name)
top.set(ylabel="z", ylim=(0, 56))
bottom.set(xlabel="time after training", ylabel="error in z")
top.legend(loc="upper right", ncols=2)
bottom.legend(loc="lower right", ncols=2)
figure.savefig("paper_inference.png")
