"""The bar that the native module opens once a call has lasted two seconds."""

from __future__ import annotations

import sys
import traceback
import warnings
from contextlib import suppress
from typing import Any

from ngrc.estimator import NGRC


def _setting() -> bool | str:
    """The ``progress`` of the estimator at work. It is looked up on the stack, so that short calls pay nothing."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__package__") == "ngrc":
            for value in frame.f_locals.values():
                if isinstance(value, NGRC):
                    return value.progress
    return "auto"


def _watched() -> bool:
    # A notebook's kernel writes to no terminal, but someone is looking.
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel") or bool(getattr(sys.stderr, "isatty", bool)())


class Bar:
    """Shows each stage in turn on one line, and clears it at the end. A closed stderr never ends the work."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._stage: tuple[str, int] | None = None
        self._wanted = False
        with suppress(OSError, ValueError):
            setting = _setting()
            self._wanted = sys.stderr is not None and (_watched() if setting == "auto" else bool(setting))

    def show(self, stage: str, done: int, total: int) -> None:
        if not self._wanted:
            return
        # Some totals are estimates.
        done = min(done, total)
        with suppress(OSError, ValueError):
            if self._stage != (stage, total) or done < self._bar.n:
                self.close()
                self._bar, self._stage = _open(stage, done, total), (stage, total)
            self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            with suppress(OSError, ValueError):
                self._bar.close()


def _open(stage: str, done: int, total: int) -> Any:
    with warnings.catch_warnings():
        # Without ipywidgets, tqdm warns and then draws a text bar, which serves.
        warnings.simplefilter("ignore")
        from tqdm.auto import tqdm

    layout = "{l_bar}{bar}| {remaining} left" if total else "{desc}: {elapsed}"
    return tqdm(desc=stage, initial=done, total=total or None, leave=False, miniters=0, bar_format=layout)
