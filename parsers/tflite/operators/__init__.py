"""A small function for each operator. Importing a family registers its functions."""

from ....runtime.host.registration import import_all, import_until
from .registry import BUILTINS, CUSTOM_OPERATORS, Translator

_COMMON = "convolution", "elementwise", "movement", "activation", "matrix", "reduction", "slicing"


def find_translator(name: str, custom: bool) -> Translator | None:
    table = CUSTOM_OPERATORS if custom else BUILTINS
    import_until(__name__, _COMMON, lambda: name in table)
    return table.get(name)


def operator_names(custom: bool = False) -> list[str]:
    import_all(__name__)
    return sorted(CUSTOM_OPERATORS if custom else BUILTINS)
