"""Fitting on data that Dask holds, on any of its schedulers."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, compress, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from ngrc import _core
from ngrc._arrays import as_batch, as_numbers, as_series, holds_frames
from ngrc._extras import extra
from ngrc.estimator import NGRC, _read

with extra("dask"):
    import dask.array as da
    from dask.bag import Bag
    from dask.base import compute
    from dask.delayed import delayed

if TYPE_CHECKING:
    from ngrc._core import _Packed

__all__ = ["fit"]

_Model = TypeVar("_Model", bound=NGRC)

# A block has one entry for each of these: None, or something that yields its (time, channels) series.
_PARTS = ("data", "drivers", "y", "sample_weight")
_Block = Sequence[Any]
_Labels = dict[str, Any]

# Outcomes that one task merges. More makes fewer tasks, but one worker must hold them all.
_FAN_IN = 8

# The least rows that a frame's time step is found from. A few could pass for another calendar.
_GRID_ROWS = 1000


class _Chain(NamedTuple):
    """Some series, cut in time into blocks."""

    first: int
    """The place of the first among all the series."""
    lengths: list[int]
    cuts: list[int]
    """The first row of each block, and then the end."""
    blocks: list[Any]

    def spans(self, start: int, stop: int) -> Iterator[tuple[int, slice]]:
        """The blocks that hold these rows, at least one, each with its share of them."""
        first = min(bisect_right(self.cuts, start), len(self.blocks)) - 1
        for index in range(first, max(bisect_right(self.cuts, stop - 1), first + 1)):
            yield index, slice(max(start - self.cuts[index], 0), stop - self.cuts[index])


def _literal(value: Any) -> Any:
    """A value that Dask passes on as it is."""
    return delayed(value, traverse=False)


def _block(*parts: Any) -> _Block:
    return parts


def _cut(block: _Block, wanted: list[tuple[int | slice, slice]]) -> list[_Block]:
    """Copies of some rows of some series, since a view would keep the whole block alive."""
    return [
        [
            None if part is None else np.array(as_numbers(part[series][..., rows, :], name))
            for part, name in _named(block)
        ]
        for series, rows in wanted
    ]


def _named(block: _Block) -> Iterator[tuple[Any, str]]:
    return zip(block, _PARTS, strict=True)


def _join(cuts: list[list[_Block]]) -> _Block:
    blocks = [block for cut in cuts for block in cut]
    return [None if parts[0] is None else np.concatenate(parts, axis=-2) for parts in zip(*blocks, strict=True)]


def _readable(block: _Block) -> Any:
    return tuple(None if part is None else as_series(part, name) for part, name in _named(block))


def _run(job: _Packed, block: _Block, origin: tuple[int, int], seam: bool) -> _Packed:
    try:
        return _core.run_pass(job, _readable(block), origin, seam)
    except ValueError as error:
        raise ValueError(f"counting from series {origin[0]}, row {origin[1]}: {error}") from None


class _Source:
    """The data, as the native fit asks for it."""

    def __init__(self, chains: list[_Chain]) -> None:
        self.chains = chains

    def pieces(self, reach: int) -> Iterator[tuple[Any, tuple[int, int], bool]]:
        """Each block, after a seam that holds the windows which end in the block but start before it."""
        for chain in self.chains:
            for block, (start, stop) in zip(chain.blocks, pairwise(chain.cuts), strict=True):
                if 0 < start < stop and reach > 0:
                    first = max(start - reach, 0)
                    spans = chain.spans(first, min(start + reach, stop))
                    cuts = [delayed(_cut)(chain.blocks[index], [(slice(None), rows)]) for index, rows in spans]
                    yield delayed(_join)(cuts), (chain.first, first), True
                yield block, (chain.first, start), False

    def run(self, job: _Packed, reach: int, first: int | None, end: int | None) -> Any:
        shared = _literal(job)
        tasks = [delayed(_run)(shared, *piece) for piece in list(self.pieces(reach))[first:end]]
        # The tree is fixed, so the sums round the same way whichever worker does what.
        while len(tasks) > 1:
            tasks = [delayed(_merge)(tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
        return tasks[0].compute()

    def fetch(self, runs: list[tuple[int, int, int]]) -> Any:
        firsts = [chain.first for chain in self.chains]
        wanted: defaultdict[tuple[int, int], list[tuple[int, slice]]] = defaultdict(list)
        sources: list[list[tuple[int, int]]] = []
        for series, start, stop in runs:
            place = bisect_right(firsts, series) - 1
            sources.append([])
            for index, rows in self.chains[place].spans(start, stop):
                wanted[place, index].append((series - firsts[place], rows))
                sources[-1].append((place, index))
        tasks = [
            delayed(_cut)(self.chains[place].blocks[index], _literal(cuts)) for (place, index), cuts in wanted.items()
        ]
        found = dict(zip(wanted, map(iter, compute(*tasks)), strict=True))
        joined = [_join([[next(found[source]) for source in run]]) for run in sources]
        return _readable([None if parts[0] is None else list(parts) for parts in zip(*joined, strict=True)])


def _merge(outcomes: list[_Packed]) -> _Packed:
    return _core.merge(outcomes)


def _is_frame(given: Any) -> bool:
    return hasattr(given, "to_dask_array")


def _array(given: Any, name: str) -> Any:
    if isinstance(given, Bag) or _is_frame(given):
        raise TypeError(f"{name} must be an array, as data is, got {type(given).__name__}")
    array = da.asarray(given if isinstance(given, da.Array) else as_numbers(given, name))
    if array.ndim not in (1, 2, 3):
        raise ValueError(f"{name} has shape {array.shape}; pass (time,), (time, channels) or (batch, time, channels)")
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def _chains_of_arrays(parts: list[Any]) -> tuple[list[_Chain], _Labels]:
    arrays: list[Any] = [None if part is None else _array(part, name) for part, name in _named(parts)]
    cubes: list[Any] = []
    for array, name in _named(arrays):
        if array is None:
            cubes.append(None)
            continue
        per_series = name == "sample_weight" and arrays[0].ndim == 3 and array.ndim == 2
        cube = array[..., None] if array.ndim == 1 or per_series else array
        cube = cube[None] if cube.ndim == 2 else cube
        like = cubes[0] if cubes else cube
        if name == "sample_weight" and len(cube) == 1:
            cube = da.broadcast_to(cube, (len(like), *cube.shape[1:]))
        if cube.shape[:2] != like.shape[:2]:
            raise ValueError(f"{name} has shape {array.shape}, but data has {arrays[0].shape}; they go row for row")
        if cube.size == 0:
            raise ValueError(f"{name} has shape {array.shape}, which is empty")
        cubes.append(cube.rechunk((*like.chunks[:2], -1)))
    grids = [None if cube is None else cube.to_delayed()[:, :, 0] for cube in cubes]
    firsts, cuts = ([0, *accumulate(sizes)] for sizes in cubes[0].chunks[:2])
    chains = [
        _Chain(
            first,
            [cuts[-1]] * (end - first),
            cuts,
            [delayed(_block)(*(None if grid is None else grid[i, j] for grid in grids)) for j in range(len(cuts) - 1)],
        )
        for i, (first, end) in enumerate(pairwise(firsts))
        if end > first
    ]
    return chains, {"axes": arrays[0].ndim, "y_axes": None if arrays[2] is None else arrays[2].ndim}


def _partitions(parts: list[Any], alike: Callable[[Any], bool], kind: str) -> list[Any]:
    """The partitions of a frame or a bag, each with those of what goes with it."""
    count = parts[0].npartitions
    for part, name in _named(parts):
        if part is not None and not (alike(part) and part.npartitions == count):
            raise ValueError(f"{name} must be a Dask {kind} with the same {count} partitions as data")
    columns = [[None] * count if part is None else part.to_delayed() for part in parts]
    return [delayed(_block)(*partition) for partition in zip(*columns, strict=True)]


def _unbag(partition: _Block, known: _Labels) -> tuple[_Block, _Labels]:
    lists = [None if part is None else list(part) for part in partition]
    if not lists[0]:
        return lists, {}
    for place, (part, name) in enumerate(_named(lists)):
        if part is not None and not holds_frames(part):
            lists[place] = [series for item in part for series in as_batch(item, f"each of {name}")[0]]
    data, labels = _read(known, lists[0], "series", *lists[1:])
    block = [None if part is None else [series[0] for series in part] for part in data]
    for part, name in _named(block):
        if part is not None and list(map(len, part)) != list(map(len, block[0] or [])):
            raise ValueError(f"{name} does not match data; they go series for series and row for row")
    return block, labels


def _measure(block: _Block) -> tuple[list[int], set[tuple[str, int]]]:
    widths = {(name, series.shape[1]) for part, name in _named(block) if part is not None for series in part}
    return [len(series) for series in block[0]], widths


def _chains_of_bags(bags: list[Any]) -> tuple[list[_Chain], _Labels]:
    partitions = _partitions(bags, lambda part: isinstance(part, Bag), "bag")
    # Frames are matched to the first ones, by name and by time step.
    known: _Labels = next(filter(None, (delayed(_unbag)(part, {})[1].compute() for part in partitions)), {})
    read = [delayed(_unbag, nout=2)(partition, _literal(known)) for partition in partitions]
    measured = compute(*((delayed(_measure)(block), labels) for block, labels in read))
    widths: set[tuple[str, int]] = set()
    chains, first, clocks = [], 0, []
    for (block, _), ((lengths, found), labels) in zip(read, measured, strict=True):
        if lengths:
            chains.append(_Chain(first, lengths, [0, max(lengths)], [block]))
        first, widths = first + len(lengths), widths | found
        clocks += labels.get("clocks", [None] * len(lengths))
    for name in _PARTS:
        if len(counts := sorted(width for part, width in widths if part == name)) > 1:
            raise ValueError(f"the series in {name} have {counts} columns; give them all the same")
    return chains, {**known, "clocks": clocks} if "clocks" in known else known


def _labels_of(partitions: list[_Block], known: _Labels) -> _Labels:
    import pandas as pd

    frames = [None if parts[0] is None else pd.concat(parts) for parts in zip(*partitions, strict=True)]
    return _read(known, frames[0], "series", *frames[1:])[1]


def _unframe(partition: _Block, before: _Labels, first: bool) -> _Block:
    """A partition on its grid. It goes on from the one before, as a chunk does in ``partial_fit``."""
    try:
        data = _read(before, partition[0], "series" if first else "chunk", *partition[1:])[0]
    except ValueError as error:
        raise ValueError(f"{error}. The partitions of data must be in time order; set_index sorts them") from None
    return [part[0] if isinstance(part, list) else part for part in data]


def _chains_of_frames(frames: list[Any]) -> tuple[list[_Chain], _Labels]:
    partitions = _partitions(frames, _is_frame, "frame")
    sizes = compute(*(delayed(len)(partition[0]) for partition in partitions))
    partitions, sizes = list(compress(partitions, sizes)), list(filter(None, sizes))
    if not sizes:
        raise ValueError("data has no rows")
    first = int(np.argmax(sizes))
    end = first + 1
    while sum(sizes[first:end]) < _GRID_ROWS and end - first < len(sizes):
        first, end = max(first - 1, 0), min(end + 1, len(sizes))
    known = delayed(_labels_of)(partitions[first:end], {})
    labels = compute(*(delayed(_labels_of)([partition], known) for partition in partitions))
    blocks = [
        delayed(_unframe)(partition, _literal(labels[max(index - 1, 0)]), index == 0)
        for index, partition in enumerate(partitions)
    ]
    cuts = [0, *accumulate(compute(*(block[0].shape[1] for block in blocks)))]
    return [_Chain(0, cuts[-1:], cuts, blocks)], labels[-1]


def fit(model: _Model, data: Any, y: Any = None, *, drivers: Any = None, sample_weight: Any = None) -> _Model:
    """Fit ``model`` as its own ``fit`` would, without bringing the data to one machine.

    Each step of the solver is a pass over the partitions, on Dask's current scheduler. So ``persist``
    data that is costly to make. A search runs here on a sample, and its winner is fitted on everything.

    Parameters
    ----------
    model : NGRC
        It is fitted in place and returned. If the fit fails, it stays as it was.
    data : Dask array, frame or bag
        An array shaped as for :meth:`NGRC.fit`, a frame whose partitions are in time order, or a bag of series.
    y, drivers, sample_weight : optional
        As for :meth:`NGRC.fit`: arrays with any chunks, or frames or bags with the partitions of ``data``.

    Examples
    --------
    >>> model = fit(NGRC(k=2, s=1, p=1, alpha=0), da.sin(da.arange(1000, chunks=300) / 10))
    >>> np.allclose(model.forecast(3), np.sin([100.0, 100.1, 100.2]))
    True
    """
    if not isinstance(model, NGRC):
        raise TypeError(f"model must be an NGRC, got {model!r}")
    if not (isinstance(data, Bag | da.Array) or _is_frame(data)):
        raise TypeError(f"data must be a Dask array, frame or bag, got {type(data).__name__}; otherwise use model.fit")
    read = _chains_of_bags if isinstance(data, Bag) else _chains_of_frames if _is_frame(data) else _chains_of_arrays
    settings, (chains, labels) = model._settings(), read([data, drivers, y, sample_weight])
    lengths = [length for chain in chains for length in chain.lengths]
    model._native, model._labels = _core.fit_on(settings, _Source(chains), lengths), labels
    return model
