"""Lists the ONNX operators that the parser knows, for the operator table."""

import onnx

from . import operators  # noqa: F401 - Importing them registers them.
from .registry import CONVERTERS
from .schemas import qualified


def operator_names() -> list[str]:
    """Return the name of every operator that becomes layers.

    Outside the default domain, "domain::" comes before a name.

    Those without a converter are expanded from the function that defines them in the standard.
    """
    expanded = {
        qualified(schema.domain, schema.name)
        for schema in onnx.defs.get_all_schemas()
        if schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    }
    return sorted(expanded | CONVERTERS.keys(), key=lambda name: ("::" in name, name))
