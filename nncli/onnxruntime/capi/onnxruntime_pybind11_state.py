"""Gathers the interface's names, each of which is listed in its own module's `__all__`."""

# ruff: noqa: F403
from .._absent import *
from .._binding import *
from .._declarations import *
from .._devices import *
from .._environment import *
from .._errors import *
from .._options import *
from .._providers import *
from .._session import *
from .._values import *
