"""Recognizes the operators that an accelerator's compiler puts in place of a model's layers.

Such a file is sound, but the operator holds a program for that hardware. Nothing else can run it,
and no plugin could supply it.
"""

# The keys are the beginnings of the operators' names.
_ACCELERATORS = {
    "ethos-u": "an Arm Ethos-U NPU, by Vela",
    "edgetpu-custom-op": "a Google Edge TPU",
    "NeutronGraph": "an NXP eIQ Neutron NPU",
    "vsi-npu": "a VeriSilicon NPU",
    "XC_": "an XMOS xcore processor",
    "DISPATCH_OP": "an NPU, by LiteRT's ahead-of-time compiler",
    "EPContext": "the device of an ONNX Runtime execution provider",
}
REMEDY = "Use the model that it was compiled from."


def accelerator_of(operator: str) -> str | None:
    """Return what a model with this custom operator was compiled for, if anything."""
    return next((name for key, name in _ACCELERATORS.items() if operator.startswith(key)), None)


def compiled_reason(operator: str) -> str | None:
    """Return why such an operator does not run, and what to do."""
    accelerator = accelerator_of(operator)
    return accelerator and f"the file was compiled for {accelerator}, and runs only there. {REMEDY}"
