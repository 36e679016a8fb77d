"""Reads TFLite files with LiteRT's object API, so that tests can compare them field by field."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema


def unpack(data):
    return schema.ModelT.InitFromPackedBuf(data)


def plain(value):
    """Return an object of the schema as nested dicts and lists, which compare by value."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, list):
        return list(map(plain, value))
    if hasattr(value, "Pack"):
        return {name: plain(field) for name, field in vars(value).items()}
    return value
