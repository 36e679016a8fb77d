"""What a language model's configuration files say about generating."""

from .._model_folder import ModelFolder

_FILES = "genai_config.json", "generation_config.json", "config.json"
_CONTEXT_KEYS = "context_length", "max_position_embeddings", "n_positions", "max_seq_len"


def stated_limits(folder: ModelFolder) -> tuple[int | None, tuple[int, ...]]:
    """The context length, and the tokens that end an answer."""
    sources = [
        part
        for one in map(folder.settings, _FILES)
        for part in (one, one.get("model"), one.get("text_config"))
        if isinstance(part, dict)
    ]
    lengths = (source.get(key) for source in sources for key in _CONTEXT_KEYS)
    ends = (source.get("eos_token_id") for source in sources)
    tokens = (token for end in ends for token in (end if isinstance(end, list) else [end]))
    length = next((n for n in lengths if isinstance(n, int) and n > 0), None)
    return length, tuple(dict.fromkeys(token for token in tokens if isinstance(token, int)))
