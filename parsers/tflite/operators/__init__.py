"""Has a converter for each TFLite operator, in a module for each family.

Importing a family registers its converters. Families are imported only until the operator is found,
the common ones first, which keeps the start quick.
"""

from ....runtime.host.registration import import_all, import_until
from .registry import BUILTINS, CUSTOM_OPERATORS, OperatorConverter

_COMMON = "convolution", "elementwise", "movement", "activation", "matrix", "reduction", "slicing"


def find_converter(name: str, custom: bool) -> OperatorConverter | None:
    table = CUSTOM_OPERATORS if custom else BUILTINS
    import_until(__name__, _COMMON, lambda: name in table)
    return table.get(name)


def operator_names(custom: bool = False) -> list[str]:
    import_all(__name__)
    return sorted(CUSTOM_OPERATORS if custom else BUILTINS)
