"""Reseeds the random data, so that it is the same whichever tests are selected."""

import pytest

from support.tflite_models import reseed


def pytest_collectstart():
    reseed()


@pytest.fixture(autouse=True)
def _reseeded():
    reseed()
