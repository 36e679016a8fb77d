"""Loads and runs one model once, under limits that keep that quick."""

import os
import resource
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import nncli
from nncli._card import ModelCard
from nncli._inputs import InputRequest
from nncli._pipeline import Preparation
from nncli.runtime.network.errors import InternalWarning
from nncli.runtime.network.limits import Limits, enforcing

LIMITS = {
    "tensor_bytes": 2**20,
    "arena_bytes": 2**24,
    "folded_bytes": 2**24,
    "label_bytes": 2**16,
    "layers": 2000,
    "loop_turns": 1000,
}
_FOLDER = tempfile.TemporaryDirectory()


def cap_memory(size):
    resource.setrlimit(resource.RLIMIT_AS, (size, size))


@contextmanager
def little_more_memory():
    """Cap memory while a damaged file is unpacked, as the schema's reader believes any length."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (min(used + 2**28, limits[0]), limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def try_model(data, strict=False):
    """Return whether the model ran. Whatever this raises is a finding.

    With `strict`, so is a refusal for lack of memory, which one of the limits should have foreseen.
    """
    path = Path(_FOLDER.name) / f"model{os.getpid()}"
    path.unlink(missing_ok=True)  # The last network may still have it open.
    path.write_bytes(data)
    ignored, hook = [], sys.unraisablehook
    sys.unraisablehook = ignored.append  # Cython prints these errors, and then goes on.
    try:
        with warnings.catch_warnings(action="ignore"), enforcing(Limits(**LIMITS)):
            warnings.simplefilter("error", InternalWarning)
            network = nncli.load(path, threads=1, limits=LIMITS)
            preparation = Preparation(ModelCard(network._loaded.model))
            network.run(preparation.first_inputs(InputRequest()).feeds)
    except nncli.Error as error:
        if strict and isinstance(error, MemoryError):
            raise error.__context__ or error from None
        return False
    finally:
        sys.unraisablehook = hook
        if ignored:
            raise ignored[0].exc_value
    return True
