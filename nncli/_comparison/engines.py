"""Runs a model on ONNX Runtime or LiteRT, as a baseline. Nothing else in nncli imports them.

Each engine runs twice, because keeping inner tensors stops it from fusing layers, and the outputs
should be those that its users get.
"""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..parsers import weight_files
from ..parsers.files import ModelFiles
from ..runtime.network import InputError, Model, ModelError

Arrays: TypeAlias = dict[str, Any]


class EngineJob(NamedTuple):
    path: Path
    model: Model
    feeds: Mapping[str, Any]
    # These inner tensors are wanted, by their names in the file.
    tensors: Collection[str]
    signature: str | None
    threads: int


def run_on(engine: str, job: EngineJob) -> tuple[Arrays, Arrays]:
    """Return the outputs of a plain run, and the inner tensors of one that keeps them."""
    run, model_format, package = _ENGINES[engine]
    if job.model.format != model_format:
        raise InputError(f"{engine} runs {model_format} files, and '{job.path.name}' is not one")
    if any(Path(entry).match("nncli/_interfaces/path") for entry in sys.path if entry):
        raise InputError(f"under `nncli exec`, {engine} is nncli itself; compare outside of it")
    try:
        with _unpacked(job.path) as path:
            return run(job._replace(path=path))
    except ImportError:
        raise InputError(f"{engine} is not installed; `pip install {package}` adds it") from None
    except Exception as error:  # Each engine has error types of its own.
        raise InputError(f"{engine} cannot run '{job.path.name}': {error}".strip()) from None


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """Yield the path of a model as a plain file, since the other engines read no containers."""
    files = ModelFiles(path)
    if not files.member:
        yield path
        return
    with TemporaryDirectory() as folder:
        for name in [path.name, *weight_files(path)]:
            target = Path(os.path.normpath(Path(folder, name)))
            if not target.is_relative_to(folder):
                raise ModelError(f"the weights file '{name}' lies outside the model's folder")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes((files.model if name == path.name else files.weights(name)).whole())
        yield Path(folder, path.name)


def _run_onnxruntime(job: EngineJob) -> tuple[Arrays, Arrays]:
    import onnx
    import onnxruntime

    from ..parsers.onnx.blocked_layout import blocked_tensors
    from ..parsers.onnx.file import read_whole

    def run(model: str | bytes) -> Arrays:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = job.threads, 4
        if isinstance(model, bytes):
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(job.path.parent))
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        values = dict(zip(names, session.run(None, dict(job.feeds)), strict=True))
        for name, keys in job.model.map_keys.items():
            rows = [[row[key] for key in keys] for row in values[name]]
            values[name] = np.array(rows, np.float32).reshape(-1, len(keys))
        return values

    outputs = run(str(job.path))
    proto = read_whole(ModelFiles(job.path))
    computed = {name for node in proto.graph.node for name in node.output} - outputs.keys()
    computed -= blocked_tensors(proto.graph.node[:])  # nncli keeps their elements in plain order.
    wanted = [name for name in job.tensors if name in computed]
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, wanted))
    return outputs, run(proto.SerializeToString())


def _run_litert(job: EngineJob) -> tuple[Arrays, Arrays]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def run(keep_tensors: bool) -> Arrays:
        # A delegate would keep its tensors to itself.
        resolver = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if keep_tensors else "AUTO"
        interpreter = Interpreter(
            str(job.path),
            num_threads=job.threads,
            experimental_op_resolver_type=OpResolverType[resolver],
            experimental_preserve_all_tensors=keep_tensors,
        )
        subgraph = 0
        if job.signature:
            runner = interpreter.get_signature_runner(job.signature)
            results: Arrays = runner(**job.feeds)
            subgraph = runner._subgraph_index  # There is no public way to it.
        else:
            results = _invoke(interpreter, job)
        wanted = set(job.tensors)
        for details in interpreter.get_tensor_details(subgraph) if keep_tensors else ():
            if details["name"] in wanted and details["name"] not in results:
                with suppress(ValueError):  # It may never have been given a value.
                    results[details["name"]] = interpreter.get_tensor(details["index"], subgraph)
        return results

    return run(False), run(True)


def _invoke(interpreter: Any, job: EngineJob) -> Arrays:
    ports = list(zip(job.model.input_names, interpreter.get_input_details(), strict=True))
    for name, details in ports:
        if tuple(details["shape"]) != job.feeds[name].shape:
            interpreter.resize_tensor_input(details["index"], job.feeds[name].shape)
    interpreter.allocate_tensors()
    for name, details in ports:
        value = job.feeds[name]
        interpreter.set_tensor(
            details["index"], value.astype(str) if value.dtype == object else value
        )
    interpreter.invoke()
    arrays = [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
    decoded = [np.char.decode(a.astype(bytes)) if a.dtype.kind in "OS" else a for a in arrays]
    return dict(zip(job.model.output_names, decoded, strict=True))


# Each engine has its runner, the format that it reads, and its package.
_ENGINES: dict[str, tuple[Callable[[EngineJob], tuple[Arrays, Arrays]], str, str]] = {
    "litert": (_run_litert, "tflite", "ai-edge-litert"),
    "onnxruntime": (_run_onnxruntime, "onnx", "onnxruntime"),
}
