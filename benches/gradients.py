"""Times the feature map's forward and backward passes, in ngrc.torch and in resdag.  usage: gradients.py [WORKLOAD...]

Exits 0 where every workload reaches the ratio, and the two gradients agree.
"""

import sys
import time

import ngrc.torch
import resdag
import torch
from speed import CUBIC, SMALL, fastest, signal

TARGET = 3
# name: shape, batch, rows, dtype
WORKLOADS = {
    "small": (SMALL, 32, 1_000, torch.float64),
    "small-float32": (SMALL, 32, 1_000, torch.float32),
    "cubic": (CUBIC, 8, 1_000, torch.float64),
    "cubic-float32": (CUBIC, 8, 1_000, torch.float32),
}


def measure(lib, shape, batch, rows, dtype):
    """Seconds for both passes, and the gradient."""
    layer = lib.NGReservoir(shape.d, k=shape.k, s=shape.s, p=shape.p, cumulative=shape.cumulative).to(dtype)
    x = torch.tensor(signal(batch * rows, shape.d).reshape(batch, rows, shape.d), dtype=dtype, requires_grad=True)
    upstream = torch.randn(batch, rows, layer.feature_dim, dtype=dtype, generator=torch.Generator().manual_seed(0))

    def both_passes():
        layer.reset_state()
        return torch.autograd.grad(layer(x), x, upstream)[0]

    time.sleep(0.3)  # lets the last contender's worker threads stop spinning
    return fastest(both_passes), both_passes()


def main(names):
    short = False
    for name in names or WORKLOADS:
        (theirs, expected), (ours, found) = (measure(lib, *WORKLOADS[name]) for lib in (resdag, ngrc.torch))
        right = (found - expected).abs().max() <= 100 * torch.finfo(found.dtype).eps * expected.abs().max()
        verdict = f"{theirs / ours:.1f}x of {TARGET}" if right else "WRONG"
        print(f"{name} resdag={theirs * 1e3:.4g}ms ngrc={ours * 1e3:.4g}ms {verdict}", flush=True)
        short |= not right or theirs / ours < TARGET
    return short


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
