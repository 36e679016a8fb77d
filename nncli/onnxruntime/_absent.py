"""The parts of ONNX Runtime's interface that nncli does not have.

Libraries import these names, or annotate with them, in code that most programs never reach. So each
of them exists, and raises an error only when it is used.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from ._errors import refuse


class _AbsentClass(type):
    """An absent class cannot be instantiated, and has no methods to call."""

    _feature: str

    def __call__(cls, *arguments: object, **keywords: object) -> NoReturn:
        refuse(cls._feature)

    def __getattr__(cls, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls.__call__


_FEATURES = {
    "adapters": "AdapterFormat LoraAdapter",
    "sparse tensors": """OrtSparseFormat SparseBlockSparseView SparseCooView SparseCsrView
        SparseTensor""",
    "listing ONNX Runtime's schemas and kernels": """get_all_operator_schema get_all_opkernel_def
        get_registered_ep_kernel_defs""",
    "compiling a model for a device": """ModelCompiler OrtCompileApiFlags OrtEpContextData
        OrtEpContextDataBuffer OrtExternalInitializerInfo OrtCompiledModelCompatibility
        get_compatibility_info_from_model get_compatibility_info_from_model_bytes
        get_model_compatibility_for_ep_devices""",
    "model packages": """ModelPackage ModelPackageComponentContext ModelPackageContext
        ModelPackageOptions ModelPackageWriteMode""",
    "other execution providers": """OrtDeviceEpIncompatibilityReason OrtSyncStream
        get_hardware_device_ep_incompatibility_details
        register_execution_provider_library unregister_execution_provider_library""",
    "ONNX Runtime's compiled quantizers of weights; run this program without `nncli exec`": """
        quantize_matmul_2bits quantize_matmul_4bits quantize_matmul_8bits quantize_matmul_bnb4
        quantize_qdq_matmul_2bits quantize_qdq_matmul_4bits""",
}
_ABSENT: dict[str, Any] = {
    name: _AbsentClass(name, (), {"_feature": feature})
    for feature, names in _FEATURES.items()
    for name in names.split()
}
globals().update(_ABSENT)
__all__ = list(_ABSENT)
