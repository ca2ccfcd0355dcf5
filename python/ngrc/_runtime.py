"""The threads and the instruction set that the kernels use."""

from ngrc import _core
from ngrc._arguments import integer


def set_num_threads(n: int) -> None:
    """Use ``n`` threads from now on. Results are the same to the bit for any number."""
    _core.set_num_threads(integer("n", n, least=1))


def get_num_threads() -> int:
    """The threads in use: as last set, or else ``RAYON_NUM_THREADS``, or else one for each CPU."""
    return _core.get_num_threads()


def instruction_set() -> str:
    """``"avx512"``, ``"avx2"``, ``"neon"`` or ``"scalar"``: the CPU's best, capped by ``NGRC_SIMD``."""
    return _core.instruction_set()
