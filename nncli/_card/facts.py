"""Define what a card is made of: facts with their sources, the user's flags, and settings.

Each fact keeps its source, so that `inspect` can show it and a report can list what was assumed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any, NamedTuple, TypeVar

from .._model_folder import ModelFolder, parse_json
from ..runtime.network import ModelError

T = TypeVar("T")

# These are the sources of facts, besides a flag's name and a file's.
METADATA, GRAPH, NAME, ASSUMED = "the model's metadata", "the graph", "its name", "assumed"


class Fact(NamedTuple):
    """A fact is one thing that a card knows. `port` is None if it is about the whole model."""

    port: str | None
    name: str
    value: str
    source: str


@dataclass(frozen=True)
class Flags:
    """Flags are what the user says about a model and its data, which outranks every file.

    A pickled pipeline stores them by name, so no field may be renamed or removed.
    """

    task: str | None = None
    # A shape's name may be empty if the model has one input.
    shapes: Sequence[tuple[str, tuple[int, ...]]] = ()
    dims: Sequence[tuple[str, int]] = ()
    # This refuses a shape that contradicts the declared one, unless `shapes` asks for it.
    strict: bool = True
    seed: int = 0
    labels: Sequence[str] | None = None
    # This names the output that holds the scores of classes.
    scores: str | None = None
    top: int = 5
    min_score: float | None = None
    stored_integers: bool = False
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    rate: int | None = None
    windows: bool = False
    hop: int | None = None
    # Each of these is OUTPUT=INPUT.
    carry: Sequence[str] = ()
    # This tells that --tokenizer was given, so the command's input must be text.
    has_tokenizer: bool = False
    pooling: str | None = None
    prompt: str | None = None
    truncate: bool = False
    # A 1 in a text's mask marks "tokens" or "padding".
    mask_marks: str | None = None
    language: str | None = None
    # This tells that the model is the encoder of an encoder-decoder, which is loaded whole.
    has_decoder: bool = False


class Settings:
    """Settings are a JSON object from a model's folder. A value of the wrong type is refused."""

    def __init__(self, source: str, values: Mapping[str, Any]) -> None:
        self.source = source
        self.values = {key: value for key, value in values.items() if value is not None}

    def __bool__(self) -> bool:
        return bool(self.values)

    def get(self, key: str, default: T) -> T:
        """Return a value of the default's type, or the default if the key is absent or null."""
        value = self.values.get(key, default)
        if isinstance(default, float) and type(value) is int:
            value = float(value)
        if type(value) is not type(default) or (isinstance(value, float) and not isfinite(value)):
            raise self.refusal(key)
        found: T = value
        return found

    def numbers(self, key: str, default: Sequence[float]) -> list[float]:
        """Return one number, or one for each channel."""
        value = self.values.get(key, default)
        values = list(value) if isinstance(value, list | tuple) else [value]
        if not values or not all(type(x) in (int, float) and isfinite(x) for x in values):
            raise self.refusal(key)
        return list(map(float, values))

    def part(self, key: str) -> "Settings":
        value = self.values.get(key)
        return Settings(self.source, value if isinstance(value, dict) else {})

    def refusal(self, key: str, remedy: str = "") -> ModelError:
        value = f"{self.values.get(key)!r:.80}"
        problem = f"{self.source} has {key} = {value}, which nncli cannot apply"
        return ModelError(f"{problem}; {remedy}" if remedy else problem)


def read_settings(folder: ModelFolder, name: str) -> Settings:
    """Return empty settings if the folder has no such file."""
    contents = folder.read(name)
    return Settings(name, parse_json(name, contents, dict) if contents else {})
