"""Measures work without a clock."""

import sys
from itertools import count


def lines_run(function, *arguments):
    lines, before = count(), sys.gettrace()

    def trace(frame, event, argument):
        next(lines)
        return trace

    sys.settrace(trace)
    try:
        function(*arguments)
    finally:
        sys.settrace(before)
    return next(lines)
