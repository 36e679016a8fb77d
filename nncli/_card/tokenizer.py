"""Load a model's tokenizer with the `tokenizers` package, which is optional.

A BERT model may have only a WordPiece vocabulary, beside it or in its metadata. A tokenizer is then
built from that.
"""

from collections.abc import Sequence
from typing import Any

from .._model_folder import ModelFolder
from ..runtime.network import ModelError
from .facts import METADATA, Settings, read_settings

NEEDS_EXTRA = (
    "text needs nncli's `text` extra: pip install jinja2 safetensors 'tokenizers>=0.22,<1'"
)
NEEDS_TOKENIZER = "put the model's tokenizer.json beside it, or name that with --tokenizer"


def tokenizer_source(folder: ModelFolder, packed: Sequence[str] = ()) -> str | None:
    """Say where the tokenizer is. `packed` is a vocabulary from the model's metadata."""
    if folder.read("tokenizer.json"):
        return "tokenizer.json"
    # Other tokenizers have a vocab.txt too, and split a text in their own ways.
    kind = read_settings(folder, "tokenizer_config.json").get("tokenizer_class", "")
    kind = kind.removesuffix("Fast").removesuffix("Tokenizer").lower()
    kind = kind or read_settings(folder, "config.json").get("model_type", "")
    if kind in ("bert", "distilbert", "electra", "mobilebert") and folder.read("vocab.txt"):
        return "vocab.txt"
    return METADATA if packed else None


def load_tokenizer(folder: ModelFolder, source: str, packed: Sequence[str] = ()) -> Any:
    """Load the tokenizer, with the padding and truncation that its file sets."""
    library, settings = _library(), read_settings(folder, "tokenizer_config.json")
    lowers = settings.get("do_lower_case", True)
    try:
        text = "" if source == METADATA else (folder.read(source) or b"").decode("utf-8-sig")
        if source == "tokenizer.json":
            tokenizer = library.Tokenizer.from_str(text)
        else:
            words = text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else packed
            vocabulary = {word: index for index, word in enumerate(words)}
            bert = library.BertWordPieceTokenizer(vocabulary, lowercase=lowers)
            tokenizer = library.Tokenizer.from_str(bert.to_str())
    except Exception as error:  # The library raises nothing narrower.
        raise ModelError(f"cannot read the tokenizer in {source}: {error}") from None
    # Where the two files disagree, transformers goes by the settings.
    is_bert = isinstance(tokenizer.normalizer, library.normalizers.BertNormalizer)
    if is_bert and "do_lower_case" in settings.values:
        tokenizer.normalizer.lowercase = lowers
    return tokenizer


def named_tokens(settings: Settings) -> dict[str, str]:
    """Return the special tokens of a tokenizer's settings, by keys such as pad_token."""
    named = {key: value for key, value in settings.values.items() if key.endswith("_token")}
    named |= settings.part("extra_special_tokens").values
    return {key: text for key, value in named.items() if (text := _token_text(value))}


def special_tokens(folder: ModelFolder) -> dict[str, Any]:
    """Return the special tokens of both files that may name them, as a chat template gets them.

    As in transformers, special_tokens_map.json outranks only settings of the older form.
    """
    settings = read_settings(folder, "tokenizer_config.json")
    files = [settings, read_settings(folder, "special_tokens_map.json")]
    found: dict[str, Any] = {}
    for file in reversed(files) if "added_tokens_decoder" in settings.values else files:
        found |= named_tokens(file)
        if isinstance(unnamed := file.values.get("additional_special_tokens"), list):
            found["additional_special_tokens"] = list(filter(None, map(_token_text, unnamed)))
    return found


def tidies_spaces(folder: ModelFolder) -> bool:
    """Return whether decoded text loses the spaces before punctuation and contractions."""
    settings = read_settings(folder, "tokenizer_config.json")
    return settings.values.get("clean_up_tokenization_spaces") is True


def _token_text(token: object) -> str | None:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def _library() -> Any:
    try:
        import tokenizers
    except ImportError:
        raise ModelError(NEEDS_EXTRA) from None
    if not tokenizers.__version__.startswith("0."):
        raise ModelError(
            f"tokenizers {tokenizers.__version__} has another interface than nncli uses: "
            "pip install 'tokenizers>=0.22,<1'"
        )
    return tokenizers
