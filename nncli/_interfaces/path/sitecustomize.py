"""Makes `tf.lite.Interpreter` nncli's under `nncli exec`. Python imports this module as it starts.

TensorFlow cannot have a stand-in as the peers do. If it is installed, the rest of it must work, so
only the interpreter's names are replaced, once their modules have been imported. If it is not,
libraries that probe for it must not find it. So a TensorFlow that has nothing but `lite` is offered
only to a module whose source mentions the interpreter.

nncli is imported only when it is needed, since a subprocess may be a Python that lacks it.
"""

import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_INTERFACES = {
    "lite": ["Interpreter"],
    "lite.experimental": ["OpResolverType", "load_delegate"],
    "lite.python": [],
    "lite.python.interpreter": ["Interpreter", "OpResolverType", "load_delegate"],
}
# TensorFlow has copies of its modules for each version of its interface.
_PREFIX = r"tensorflow(\._api\.v\d)?(\.compat\.v\d)*\."
_MENTION = r"\blite\.(Interpreter|python)\b|\btensorflow(\.lite\b| import lite\b)"


def _replace_names(module: ModuleType, names: Sequence[str]) -> None:
    from nncli._interfaces.stand_ins import interface

    for name in names:
        setattr(module, name, getattr(interface("litert"), name))


class _ReplacingLoader:
    """This loader runs one of TensorFlow's modules, and then replaces some of its names."""

    def __init__(self, loader: Any, names: Sequence[str]) -> None:
        self._loader, self._names = loader, names

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _replace_names(module, self._names)


class _LiteOnlyLoader:
    """This loader makes a TensorFlow that has only the interpreter."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, package: ModuleType) -> None:
        vars(package).update(__version__="2.20.0", __getattr__=_refuse)
        for path, names in _INTERFACES.items():
            parent, _, last = (name := f"tensorflow.{path}").rpartition(".")
            sys.modules[name] = module = ModuleType(name)
            setattr(sys.modules[parent], last, module)
            _replace_names(module, names)


def _refuse(name: str) -> None:
    raise AttributeError(
        f"TensorFlow is not installed, and `nncli exec` supplies only tf.lite, not tf.{name}"
    )


def _importer_mentions_interpreter() -> bool:
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_globals is globals() or "importlib" in frame.f_code.co_filename
    ):
        frame = frame.f_back
    if not os.path.isfile(source := frame.f_code.co_filename):
        return frame.f_globals.get("__name__") == "__main__"  # It was typed, or came by a pipe.
    with open(source, errors="replace") as file:
        return bool(re.search(_MENTION, file.read()))


class _TensorFlowFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "tensorflow":
            others = (finder for finder in sys.meta_path if finder is not self)
            is_installed = any(finder.find_spec(name, None) for finder in others)
            if is_installed or not _importer_mentions_interpreter():
                return None
            return ModuleSpec(name, _LiteOnlyLoader(), is_package=True)  # type: ignore[arg-type]
        names = name.startswith("tensorflow.") and _INTERFACES.get(re.sub(_PREFIX, "", name))
        if not (names and (spec := PathFinder.find_spec(name, path)) and spec.loader):
            return None
        spec.loader = _ReplacingLoader(spec.loader, names)  # type: ignore[assignment]
        return spec


def _run_hidden_namesake() -> None:
    """Run the `sitecustomize` that Python would have imported in place of this one."""
    others = [
        entry for entry in sys.path if not entry.endswith(os.path.join("_interfaces", "path"))
    ]
    if (spec := PathFinder.find_spec(__name__, others)) and spec.loader:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _TensorFlowFinder())
    _run_hidden_namesake()
