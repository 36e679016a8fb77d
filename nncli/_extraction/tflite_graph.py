"""Lists a TFLite file's operators, and writes a model of some of them.

The file knows tensors by index, and may repeat or omit their names. Here they get the names that
the other commands show, so that a name from `--dump` serves as a cut.
"""

from collections import Counter
from collections.abc import Mapping

from ..parsers import Request
from ..parsers.flatbuffer import DamageError
from ..parsers.tflite.excerpt import write_excerpt
from ..parsers.tflite.schema import File
from ..parsers.tflite.tensors import TensorParser
from ..parsers.unsupported import UnsupportedFormError
from ..runtime.network import Array, Model, ModelError
from .cut import Cut, Operator


class TfliteGraph:
    def __init__(self, request: Request, model: Model) -> None:
        self._file, self._path = File(request.files), request.path
        self._index = self._file.signatures[request.signature].subgraph if request.signature else 0
        self._subgraph = self._file.subgraph(self._index)
        self._names = tensor_names(self._file, self._index, model)
        self.operators: list[Operator] = []
        is_resource = TensorParser(self._file, self._subgraph).is_resource
        # This lists operators without outputs by the variable or table they fill, or -1 for any.
        effects: dict[int, list[int]] = {}
        for at, entry in enumerate(self._subgraph.operators):
            inputs = [index for index in entry.inputs if index >= 0]
            handles = list(filter(is_resource, inputs))
            uses_any = [-1] * bool(handles or entry.name in ("IF", "WHILE"))
            after = [earlier for key in handles + uses_any for earlier in effects.get(key, ())]
            for key in [] if entry.outputs else handles or [-1]:
                effects.setdefault(key, []).append(at)
            names = ([self._names.get(i, "") for i in part] for part in (inputs, entry.outputs))
            self.operators.append(Operator(next(names), next(names), after))

    def write(self, cut: Cut, values: Mapping[str, Array], is_whole: bool) -> bytes:
        indices = {name: index for index, name in self._names.items()}
        ports = [indices[x] for x in cut.inputs], [indices[x] for x in cut.outputs]
        shapes = {indices[name]: value.shape for name, value in values.items()}
        try:
            return write_excerpt(self._file, self._index, cut.operators, ports, self._names, shapes)
        except (DamageError, UnsupportedFormError) as error:
            raise ModelError(f"cannot copy from '{self._path}': {error}") from None


def tensor_names(file: File, subgraph: int, model: Model) -> dict[int, str]:
    """Return a distinct name for each input and computed tensor of a subgraph, by its index."""
    ports = dict(zip(model.indices or (), model.input_names + model.output_names, strict=True))
    names = dict(zip(model.indices or (), model.input_names, strict=False))
    counts, tables = Counter(names.values()), file.subgraph(subgraph)
    for at, entry in enumerate(tables.operators):
        for index in entry.outputs:
            name = ports.get(index) or tables.tensor(index).name or f"{entry.name}_{subgraph}_{at}"
            counts[name] += 1
            names[index] = name if counts[name] == 1 else f"{name}#{counts[name]}"
    return ports | names
