"""Has a converter for each ONNX operator, in a module for each family.

Importing a module registers its operators, and all are imported here, so a new module needs no
entry in a list.
"""

from importlib import import_module
from pkgutil import iter_modules

for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
