"""Makes a read of freed memory show. Otherwise it usually still holds the right bytes."""

import ctypes
import sys
from contextlib import contextmanager

_M_PERTURB = -6
_FILL = 0x71  # as floats about 1e30


@contextmanager
def overwriting_freed_memory():
    """Only glibc can be asked for this."""
    configure = getattr(sys.platform == "linux" and ctypes.CDLL(None), "mallopt", lambda *_: 0)
    configure(_M_PERTURB, _FILL)
    try:
        yield
    finally:
        configure(_M_PERTURB, 0)
