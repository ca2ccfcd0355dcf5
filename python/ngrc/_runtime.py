"""The threads, the instruction set and the GPUs that the kernels use."""

from typing import NamedTuple

from ngrc import _core
from ngrc._arguments import integer


class Adapter(NamedTuple):
    """A GPU, or a driver that imitates one.

    Attributes
    ----------
    name : str
        What its driver calls it.
    backend : {"vulkan", "metal", "dx12"}
        The interface that reaches it.
    float64 : bool
        Whether it has float64 shaders, which ``device="gpu"`` needs.
    software : bool
        Whether it really runs on the CPU.
    """

    name: str
    backend: str
    float64: bool
    software: bool


def devices() -> list[Adapter]:
    """The GPU adapters, best first. ``device="gpu"`` and ``"gpu-f32"`` use the first."""
    return [Adapter(*adapter) for adapter in _core.devices()]


def set_num_threads(n: int) -> None:
    """Use ``n`` threads from now on. Results are the same to the bit for any number."""
    _core.set_num_threads(integer("n", n, least=1))


def get_num_threads() -> int:
    """The threads in use: as last set, or else ``RAYON_NUM_THREADS``, or else one for each CPU."""
    return _core.get_num_threads()


def instruction_set() -> str:
    """``"avx512"``, ``"avx2"``, ``"neon"`` or ``"scalar"``: the CPU's best, capped by ``NGRC_SIMD``."""
    return _core.instruction_set()
