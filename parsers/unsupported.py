"""Defines the error for a valid operator that nncli cannot convert.

A parser catches it and adds an `Unsupported` layer, so that one load can report all such operators.
"""


class UnsupportedFormError(Exception):
    """The operator has a valid form that nncli does not run. The text gives the reason."""
