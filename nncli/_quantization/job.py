"""Quantizes one model: it reads the data, calibrates, chooses the modes, and saves the result."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from .._card import ModelCard
from .._inputs import InputRequest, Say
from .._pipeline import Preparation
from .._writing.files import check_writable, make_folder, writing
from .._writing.text import Document, counted
from ..parsers import Request, parse
from ..runtime.backends.reference import blas
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.loading.preparation import ParsedModel
from ..runtime.network import Model, ModelError
from . import report
from .calibration import Calibrated, ModelCalibrator
from .chooser import Chooser, Write
from .data import DataReader
from .goal import Goal
from .graph import EditableGraph, Mode, WeightedLayer
from .measures import TaskMeasure
from .recipe import SavedRecipe, recipe_text
from .side_files import missing_side_files
from .trials import Trials


@dataclass
class QuantizeJob:
    """A quantize job has the float model, loaded, and `shared` inputs that every sample gets."""

    request: Request
    parsed: ParsedModel
    network: LoadedNetwork
    card: ModelCard
    goal: Goal
    data: Sequence[str]
    shared: InputRequest
    most_samples: int
    output: Path
    recipe: Path | None
    say: Say

    def run(self) -> Document:
        """Return the report. The files are saved only if all of its checks pass."""
        recipe = self._existing_recipe()
        self.goal = goal = recipe.goal(self.goal) if recipe else self.goal
        goal.check(self.card.model.format, bool(self.data))
        others = missing_side_files(Preparation(self.card).side_files(), self.output)
        graph, write = self._read_graph()
        pinned = recipe.modes(graph.layers) if recipe else {}
        # BLAS sums in another order on more threads, which would give another file.
        with TemporaryFile() as spool, blas.at_most(1):
            trials = None
            if self.data:
                reader = DataReader(
                    self.card, self.network, self.shared, self.most_samples, self.say
                )
                trials = Trials(self.card, self.network, reader.read(self.data, spool), self._load)
            found = self._calibrate(graph, pinned, trials)
            chooser = Chooser(graph, write, found, goal, trials, bool(self.card.decoder))
            choice = chooser.choose()
            files, trial = chooser.files(choice), chooser.trial(choice) if trials else None
        goal.require_kernels(self._request_for(files).files)
        if self.recipe and not recipe:
            modes = dict(zip(graph.layers, choice.modes, strict=True))
            others[self.recipe] = recipe_text(goal, modes).encode()
        contents = {self.output.with_name(name): data for name, data in files.items()} | others
        checks = report.checks(goal, trial) if trial else []
        if is_met := all(check["passed"] for check in checks):
            _save_together(contents)
        size = self.request.files.size
        return {
            "model": str(self.request.path),
            "output": str(self.output) if is_met else None,
            "other_files": list(map(str, contents))[1:] if is_met else [],
            **report.figures(
                (size, sum(map(len, files.values()))), trial, trials.data if trials else None
            ),
            **report.layers(graph.layers, chooser.estimates, choice, chooser.choices, pinned),
            "checks": checks,
        }

    def _existing_recipe(self) -> SavedRecipe | None:
        if self.recipe and self.recipe.exists():
            self.say(f"'{self.recipe}' exists, so its modes are applied.")
            return SavedRecipe(self.recipe)
        if self.recipe:
            check_writable(self.recipe)
        return None

    def _read_graph(self) -> tuple[EditableGraph, Write]:
        graph: EditableGraph
        write: Write
        if self.card.model.format == "tflite":
            from .tflite_reading import TfliteFile
            from .tflite_writing import write_tflite

            graph = TfliteFile(self.request, self.parsed.model)
            write = partial(write_tflite, graph, self.output.name)
        else:
            from .onnx_reading import OnnxFile
            from .onnx_writing import write_onnx

            graph = OnnxFile(self.request.files, self.parsed.model, may_upgrade=bool(self.data))
            write = partial(write_onnx, graph, self.output.name)
        if not graph.layers:
            raise ModelError(
                f"'{self.request.path}' has nothing to quantize: no convolution, matmul or table "
                "has float weights. It may be quantized already, or keep them within its branches"
            )
        if _is_quantized(self.parsed.model, graph.layers):
            raise ModelError(
                f"'{self.request.path}' is quantized already: under a tenth of its weights are "
                "floats. Start from the float model"
            )
        if not self.data:
            self.say("Without --data only the weights are quantized, and no error is measured.")
            for layer in graph.layers:
                layer.keep_weights_only("there is no data")
        if self.goal.bits == 4 and not any(Mode.BLOCKS_4 in x.modes for x in graph.layers):
            self.say("Warning: only matmuls and tables have 4-bit forms, and none here does.")
        self.goal.require_forms(graph)
        return graph, write

    def _calibrate(
        self, graph: EditableGraph, pinned: Mapping[WeightedLayer, Mode], trials: Trials | None
    ) -> Calibrated:
        can_test_bound = bool(trials and self._can_test_bound(trials))
        self.goal.limit_modes(graph, pinned, bool(self.card.decoder), can_test_bound)
        found = Calibrated()
        if trials:
            calibrator = ModelCalibrator(
                graph, self.network, self.card, trials.data, bool(self.goal.target)
            )
            found = calibrator.found
        # Gains and ranges depend on the modes that are open. So pins come only after those, and a
        # saved recipe gives the same file again.
        for layer, mode in pinned.items():
            layer.modes = [mode] if mode in layer.modes else []
        self.goal.require_forms(graph)
        if trials and any(len(layer.modes) > 1 for layer in graph.layers):
            calibrator.probe()
        return found

    def _can_test_bound(self, trials: Trials) -> bool:
        """Return whether there is a bound, and enough data to show whether it holds."""
        drop, count = self.goal.max_drop, len(trials.data.held)
        counts_answers = trials.measure in (TaskMeasure.ACCURACY, TaskMeasure.AGREEMENT)
        if drop is None or not counts_answers or count * drop >= 1:
            return self.goal.is_bounded
        self.say(
            f"Warning: with {counted(count, 'sample')} held aside, a drop of {1 / count:.1%} is "
            "the least that can show, so the true one may be over the bound."
        )
        return self.goal.max_error is not None

    def _request_for(self, files: Mapping[str, bytes]) -> Request:
        return Request(
            Path(self.output.name), self.request.signature, self.request.operators, files
        )

    def _load(self, files: Mapping[str, bytes]) -> LoadedNetwork:
        return LoadedNetwork(partial(parse, self._request_for(files)), self.network.options)


def _is_quantized(model: Model, floats: Sequence[WeightedLayer]) -> bool:
    """Return whether the float layers are a remnant, such as a filter bank that was left alone."""
    operands = {tensor for node in model.graph.walk() for tensor in node.operands}
    quantized = sum(x.value.size for x in operands if x.quantization and x.value is not None)
    return bool(quantized > 9 * sum(layer.filters.size for layer in floats))


def _save_together(files: Mapping[Path, bytes]) -> None:
    """Write all of the files before any takes its name. The first is the last to do so."""
    with ExitStack() as stack:
        for path, data in files.items():
            make_folder(path.parent)
            stack.enter_context(writing(path)).write(data)
