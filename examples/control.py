"""Steer Lorenz to an unstable fixed point by a force on y, knowing only a model learned from random pushes."""

import matplotlib.pyplot as plt
import ngrc
import numpy as np
from scipy.linalg import solve_discrete_are

DT, ROWS, FREE, STEERED, LIMIT = 0.02, 2000, 300, 300, 30.0


def plant(state, force):
    """One Runge-Kutta step."""

    def flow(x, y, z):
        return np.array([10 * (y - x), x * (28 - z) - y + force, x * y - 8 / 3 * z])

    a = flow(*state)
    b = flow(*state + DT / 2 * a)
    c = flow(*state + DT / 2 * b)
    return state + DT / 6 * (a + 2 * b + 2 * c + flow(*state + DT * c))


# Each force is on the row that it led to.
pushes, rows = np.random.default_rng(0).uniform(-LIMIT, LIMIT, ROWS), [ngrc.lorenz(1)[0, 0]]
for push in pushes[1:]:
    rows.append(plant(rows[-1], push))
model = ngrc.NGRC(k=1).fit(np.array(rows), drivers=pushes)

# A linear-quadratic regulator, from the model's own fixed point and derivatives.
goal = model.fixed_points(drivers=0.0)[-1]
A, B = (model.jacobian(goal[None], wrt=wrt, drivers=0.0) for wrt in ("taps", "drivers"))
effort = np.array([[0.01]])
cost = solve_discrete_are(A, B, np.eye(3), effort)
gain = np.linalg.solve(effort + B.T @ cost @ B, B.T @ cost @ A)[0]

path, forces = [rows[-1]], [0.0]
for step in range(FREE + STEERED):
    forces.append(np.clip(gain @ (goal - path[-1]), -LIMIT, LIMIT) if step >= FREE else 0.0)
    path.append(plant(path[-1], forces[-1]))
print(f"set point {goal.round(4)}, missed by {np.linalg.norm(path[-1] - goal):.1e} with a force of {forces[-1]:.1e}")

figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(9, 5), height_ratios=(2, 1), layout="constrained")
times = DT * np.arange(len(path))
top.plot(times, path, label=list("xyz"))
top.axvline(FREE * DT, color="k", linestyle=":", label="control starts")
top.legend(loc="lower right", ncols=4)
bottom.plot(times, forces, "k")
bottom.set(xlabel="time", ylabel="force on y")
figure.savefig("control.png")
