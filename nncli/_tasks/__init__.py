"""Choose the task, which is what a model is for. Each file here is one, with its typed answer.

A new file with a subclass of `Task` is found without being listed anywhere. Finding them imports
them all, so a task's module should import little.
"""

from functools import cache

from .._card import ModelCard
from ..runtime.host.registration import import_all
from ..runtime.network import InputError
from .task import Answer, Run, Series, Task, Tensors

__all__ = ["Answer", "Run", "Series", "Task", "Tensors", "task_for", "task_types"]


@cache
def task_types() -> dict[str, type[Task]]:
    """Return the tasks by name, in the order in which they are tried."""
    import_all(__name__)
    found: list[type[Task]] = [Task]
    for one in found:
        found += one.__subclasses__()
    return {one.name: one for one in sorted(found, key=lambda one: one.order)}


def task_for(card: ModelCard, kind: str) -> Task:
    """Choose the task for one kind of sample: the user's, or else the first that fits the card."""
    flags = card.flags
    asked = flags.task or ("embedding" if flags.pooling else "classes" if flags.scores else None)
    if kind == "random":  # There is nothing to say about noise.
        return Task(card)
    types = task_types()
    if asked is None:
        found = (one.find(card, kind, False) for one in types.values() if kind in one.takes)
        return next(filter(None, found))
    if asked not in types:
        raise InputError(f"there is no task '{asked}'; choose from {', '.join(types)}")
    if kind not in types[asked].takes:
        raise InputError(
            f"the task '{asked}' takes no {kind}, but {' or '.join(types[asked].takes)}"
        )
    if (task := types[asked].find(card, kind, True)) is None:
        outputs = ", ".join(f"'{name}' {output.info}" for name, output in card.outputs.items())
        raise InputError(
            f"the task '{asked}' needs {types[asked].needs}; the model gives {outputs}"
        )
    task.is_asked = True
    return task
