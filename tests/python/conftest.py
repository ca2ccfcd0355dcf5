import pytest
from oracles import fit, lorenz, wire


@pytest.fixture
def x():
    return lorenz(1000)


@pytest.fixture
def model(x):
    """28 features, fitted to ``x``."""
    return fit(wire(3), x)
