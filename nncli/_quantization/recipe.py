"""Saves the mode of each layer as JSON, and applies such a file again after a user has edited it.

It holds no scales. Those come from the data each time, so an edit cannot leave them stale.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from .._model_folder import parse_json
from .._reading import read_bytes
from .._writing.cells import quoted
from .._writing.text import json_text
from ..runtime.network import InputError
from .goal import MICRO, Goal, flag_of
from .graph import Mode, WeightedLayer


def recipe_text(goal: Goal, modes: Mapping[WeightedLayer, Mode]) -> str:
    layers = {layer.name: mode.value for layer, mode in modes.items()}
    return json_text({"settings": goal.settings, "layers": layers}) + "\n"


class SavedRecipe:
    """A saved recipe has the options that it was made with, and modes for some or all layers."""

    def __init__(self, path: Path) -> None:
        self._path, stated = path, parse_json(path, read_bytes(path), dict)
        settings, layers = stated.get("settings", {}), stated.get("layers")
        if not (isinstance(layers, dict) and isinstance(settings, dict)):
            raise InputError(f"'{path}' is no recipe: it needs 'layers', with a mode for each name")
        self._settings, self._layers = settings, layers

    def goal(self, given: Goal) -> Goal:
        """Return the goal with the recipe's target. Refuse options that its modes would defeat."""
        for key, value in given.settings.items():
            is_new_bound = key.startswith("max_") and key not in self._settings
            if not is_new_bound and self._settings.get(key) != value:
                raise InputError(
                    f"'{self._path}' was made with another {flag_of(key)}; to choose anew, delete "
                    "it or name another file"
                )
        return replace(given, target=MICRO if self._settings.get("target") else None)

    def modes(self, layers: list[WeightedLayer]) -> dict[WeightedLayer, Mode]:
        by_name, modes = {layer.name: layer for layer in layers}, {}
        for name, word in self._layers.items():
            if (layer := by_name.get(name)) is None:
                raise InputError(
                    f"'{self._path}' names the layer {quoted(name)}, which the model lacks; if it "
                    "is another model's recipe, name a new file"
                )
            allowed = {mode.value: mode for mode in Mode if mode in layer.modes}
            if not isinstance(word, str) or word not in allowed:
                why = f", since {layer.limitation}" if layer.limitation else ""
                raise InputError(
                    f"'{self._path}' gives {quoted(name)} the mode {word!r}, but that layer can "
                    f"only be {', '.join(allowed)}{why}"
                )
            modes[layer] = allowed[word]
        return modes
