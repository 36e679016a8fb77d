"""Offers LiteRT's Python interpreter, on nncli: `from nncli.litert import Interpreter`."""

from ._interpreter import Interpreter, OpResolverType, SignatureRunner, load_delegate

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]
