"""Makes the sample models and the sample picture, in this folder. See README.md here."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image, ImageDraw, ImageOps
from sklearn.datasets import load_digits
from train_digits import SIDE, Array, Parameters, as_input, distorted, forward, picture, train
from write_tflite import tflite_file

LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_HELD_OUT = 360


def onnx_file(parameters: Parameters) -> bytes:
    """Return the float model, channels-first and with a free batch size."""
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def add(operator: str, name: str, *inputs: str, **attributes: int | list[int]) -> str:
        nodes.append(helper.make_node(operator, inputs, [name], name))
        nodes[-1].attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        return name

    def weights_and_bias(name: str, index: int) -> list[str]:
        weights, bias = parameters[index]
        if weights.ndim == 2:  # Each row covers the last pooled picture.
            rows = weights.reshape(len(weights), SIDE // 4, SIDE // 4, -1)
            weights = np.moveaxis(rows, -1, 1).reshape(weights.shape)
        else:
            weights = np.moveaxis(weights, -1, 1)
        constants.append(numpy_helper.from_array(weights, f"{name}/weights"))
        constants.append(numpy_helper.from_array(bias, f"{name}/bias"))
        return [constant.name for constant in constants[-2:]]

    x = "image"
    for number in (1, 2):
        name = f"conv{number}"
        x = add("Conv", name, x, *weights_and_bias(name, number - 1), pads=[1] * 4)
        x = add("Relu", f"relu{number}", x)
        x = add("MaxPool", f"pool{number}", x, kernel_shape=[2, 2], strides=[2, 2])
    x = add("Flatten", "flatten", x)
    x = add("Gemm", "logits", x, *weights_and_bias("logits", 2), transB=1)
    add("Softmax", "scores", x)
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 1, SIDE, SIDE])
    scores = helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["batch", len(LABELS)])
    graph = helper.make_graph(nodes, "digits", [image], [scores], constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {"labels": json.dumps(LABELS)})
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def seven() -> Image.Image:
    """Draw a seven large and then shrink it, which smooths its edges."""
    image = Image.new("L", (256, 256), "white")
    stroke = [(70, 50), (130, 44), (184, 46), (146, 126), (112, 216)]
    ImageDraw.Draw(image).line(stroke, "black", width=30, joint="curve")
    return image.reduce(4)


def held_out() -> tuple[list[Image.Image], Array]:
    """Return the pictures that training does not see, dark on light, and the digit of each."""
    data = load_digits()
    pictures = [ImageOps.invert(picture(digit, 64)) for digit in data.images[-_HELD_OUT:]]
    return pictures, data.target[-_HELD_OUT:]


def main() -> None:
    rng = np.random.default_rng(0)
    data = load_digits()
    digits, classes = data.images[:-_HELD_OUT], data.target[:-_HELD_OUT]
    parameters = train(digits, classes, rng)

    pictures, answers = held_out()
    right = forward(parameters, as_input(pictures))[-1].argmax(axis=1) == answers
    print(f"{right.sum()} of {len(right)} held-out digits are right")

    folder = Path(__file__).parent
    seen = forward(parameters, distorted(digits[:500], rng))
    (folder / "digits_int8.tflite").write_bytes(tflite_file(parameters, seen, LABELS))
    (folder / "digits_float.onnx").write_bytes(onnx_file(parameters))
    seven().save(folder / "seven.png")


if __name__ == "__main__":
    main()
