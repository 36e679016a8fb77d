"""ONNX Runtime's exceptions, which programs catch by name and may match by their status text."""

# ruff: noqa: N818 - the names are ONNX Runtime's
from typing import ClassVar, NoReturn, Self

from ..runtime.network import Error, InputError

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class _Status(Exception):
    code: ClassVar[str]

    @classmethod
    def of(cls, cause: object) -> Self:
        return cls(f"[ONNXRuntimeError] : {cls.code} : {cause}")


class Fail(_Status):
    code = "1 : FAIL"


class InvalidArgument(_Status):
    code = "2 : INVALID_ARGUMENT"


class NoSuchFile(_Status):
    code = "3 : NO_SUCHFILE"


class NoModel(_Status):
    code = "4 : NO_MODEL"


class EngineError(_Status):
    code = "5 : ENGINE_ERROR"


class RuntimeException(_Status):
    code = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(_Status):
    code = "7 : INVALID_PROTOBUF"


class ModelLoaded(_Status):
    code = "8 : MODEL_LOADED"


class NotImplemented(_Status):
    code = "9 : NOT_IMPLEMENTED"


class InvalidGraph(_Status):
    code = "10 : INVALID_GRAPH"


class EPFail(_Status):
    code = "11 : EP_FAIL"


class ModelLoadCanceled(_Status):
    code = "12 : MODEL_LOAD_CANCELED"


class ModelRequiresCompilation(_Status):
    code = "13 : MODEL_REQUIRES_COMPILATION"


class NotFound(_Status):
    code = "14 : NOT_FOUND"


def translated(error: Error) -> Exception:
    return (InvalidArgument if isinstance(error, InputError) else Fail).of(error)


def refuse(feature: str) -> NoReturn:
    raise NotImplemented.of(f"nncli does not support {feature}")
