"""These errors are sorted by who can fix the fault. Any other exception is a bug in nncli."""

HOW_TO_REPORT = (
    "This is an internal error: a bug in nncli, not a fault of your model or inputs. Please report "
    "it in nncli's issue tracker, with this text, the output of `nncli --version` and, if you can "
    "share it, the model."
)


class Error(Exception):
    """Every error that nncli raises on purpose derives from this. Its text is for the user."""


class ModelError(Error):
    """The model file cannot be read, or contradicts itself."""


class UnreadableError(ModelError):
    """The file is not a model at all."""


class NodeError(ModelError):
    """One node is invalid. `node` and `cause` are the two parts of the message."""

    node = cause = ""


class LimitError(ModelError):
    """The model, with these inputs, asks for more than a limit allows."""


class OutOfMemoryError(LimitError, MemoryError):
    """The model kept within the limits, but the machine has less."""


class UnsupportedError(Error):
    """The model is valid, but holds operators that the chosen backends do not run."""


class InputError(Error, ValueError):
    """The inputs or options do not fit the model."""


class LayerError(Exception):
    """A layer rejects its inputs. The catcher knows the node, and adds its name."""


class InternalWarning(RuntimeWarning):
    """A bug in nncli was met, and it costs only speed."""


class PrecisionWarning(UserWarning):
    """The precision that was asked for is not the one in use."""


class CacheWarning(UserWarning):
    """A network has loaded, but is not saved in the cache."""


def out_of_memory(error: MemoryError) -> OutOfMemoryError:
    if isinstance(error, OutOfMemoryError):
        return error
    return OutOfMemoryError(f"there is not enough memory. {error}".strip())


def require(condition: object, cause: str) -> None:
    """Raise LayerError with this cause unless the condition holds."""
    if not condition:
        raise LayerError(cause)
