"""Imports that only an optional part needs."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Turn a missing package into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'this needs {error.name}; install it with: pip install "ngrc[{name}]"'
        raise ModuleNotFoundError(message, name=error.name) from error
