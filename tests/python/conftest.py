import signal

import pytest
from oracles import fit, lorenz, wire

# A process that a shell starts in the background ignores Ctrl-C, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def x():
    return lorenz(1000)


@pytest.fixture
def model(x):
    """28 features, fitted to ``x``."""
    return fit(wire(3), x)
