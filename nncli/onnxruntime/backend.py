"""Offers ONNX's backend interface, as `onnxruntime.backend` does. ONNX's test suite drives it."""

import os
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep

from ._options import RunOptions, SessionOptions
from ._session import InferenceSession

__all__ = [
    "OnnxRuntimeBackend",
    "OnnxRuntimeBackendRep",
    "is_compatible",
    "prepare",
    "run",
    "supports_device",
]

# As in ONNX Runtime, a keyword may not make a session write a file, or stop a run.
_FORBIDDEN = {"enable_profiling", "optimized_model_filepath", "profile_file_prefix", "terminate"}


def _apply(keywords: dict[str, Any], options: SessionOptions | RunOptions) -> None:
    for name, value in keywords.items():
        if hasattr(options, name):
            if name in _FORBIDDEN or name.startswith("_") or callable(getattr(options, name)):
                kind = type(options).__name__
                raise RuntimeError(
                    f"{kind} attribute '{name}' is not permitted via the backend API"
                )
            setattr(options, name, value)


class OnnxRuntimeBackendRep(BackendRep):
    """A prepared model runs on a list of inputs in the model's order, or on its only input."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **keywords: Any) -> Any:
        names, options = [one.name for one in self._session.get_inputs()], RunOptions()
        _apply(keywords, options)
        values = inputs if isinstance(inputs, list) else [inputs]
        if len(values) < len(names):
            raise RuntimeError(f"Model expect {len(names)} inputs")
        arrays = (np.asarray(x) if isinstance(x, np.generic) else x for x in values)
        return self._session.run(None, dict(zip(names, arrays, strict=False)), options)


class OnnxRuntimeBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str | None = None, **keywords: Any) -> bool:
        return cls.supports_device(device or "CPU")

    @classmethod
    def prepare(
        cls, model: Any, device: str | None = None, **keywords: Any
    ) -> OnnxRuntimeBackendRep:
        """Load a model from its path, its bytes or its message, or take a session as it is."""
        if not cls.is_compatible(model, device):
            raise RuntimeError(f"Incompatible device expected '{device}', got 'CPU'")
        if isinstance(model, onnx.ModelProto):
            model = model.SerializeToString()
        if isinstance(model, str | bytes | os.PathLike):
            options = SessionOptions()
            _apply(keywords, options)
            model = InferenceSession(model, options)
        return model if isinstance(model, OnnxRuntimeBackendRep) else OnnxRuntimeBackendRep(model)

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str | None = None, **keywords: Any) -> Any:
        return cls.prepare(model, device, **keywords).run(inputs, **keywords)

    @classmethod
    def run_node(cls, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError("only a whole model can be run")


is_compatible, supports_device = (
    OnnxRuntimeBackend.is_compatible,
    OnnxRuntimeBackend.supports_device,
)
prepare, run = OnnxRuntimeBackend.prepare, OnnxRuntimeBackend.run_model
