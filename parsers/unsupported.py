"""Valid operators that nncli cannot turn into layers."""


class UnsupportedFormError(Exception):
    """A valid form of an operator that nncli does not run. The text is the reason."""
