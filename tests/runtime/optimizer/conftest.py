"""Each of the optimizer's tests gets an empty graph to build on, as `net`."""

import pytest

from support.optimizing import Sketch


@pytest.fixture
def net():
    return Sketch()
