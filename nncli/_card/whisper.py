"""Read the special tokens that steer Whisper, and the language and task that its files ask for.

They come from generation_config.json. Early exports lack that file or these keys, and then the
tokenizer's names for the tokens stand in.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .._model_folder import ModelFolder
from ..runtime.network import InputError, ModelError
from .facts import Fact, Settings, read_settings
from .languages import language_code

_ENGLISH = "en"
# Only the multilingual checkpoints have this many tokens.
_MULTILINGUAL_VOCABULARY = 51865


@dataclass(frozen=True)
class WhisperSettings:
    source: str
    # These have the tokens by code and by name. Both are empty if the model knows only English.
    languages: dict[str, int]
    tasks: dict[str, int]
    no_timestamps: int
    # A window's first timestamp is at most this many steps from its start.
    latest_start: int | None
    # A window has no speech if that token is likelier than the first of these, while its text's
    # mean log-probability is below the second.
    no_speech_threshold: float
    log_probability_threshold: float
    # A fine-tuned model's files may fix these.
    language: str | None
    translates: bool

    @property
    def no_speech(self) -> int:
        return self.no_timestamps - 1

    @property
    def first_timestamp(self) -> int:
        return self.no_timestamps + 1

    def chosen_language(self, asked: str | None) -> str | None:
        """Return the code of the language to assume, or None if it is to be detected."""
        code = language_code(asked) if asked else self.language
        if not self.languages and code not in (None, _ENGLISH):
            raise InputError(
                f"this model knows only English; for '{asked}', use a multilingual one"
            )
        if self.languages and code and code not in self.languages:
            known = ", ".join(sorted(self.languages))
            raise InputError(f"the model has no language '{asked or code}'; choose from {known}")
        return code if self.languages else _ENGLISH

    def prompt(self, language: str, translates: bool) -> list[int]:
        """Return the tokens that follow the start token."""
        task = "translate" if translates else "transcribe"
        return [self.languages[language], self.tasks[task]] if self.languages else []

    def check_fits(self, vocabulary: int) -> None:
        if not all(0 <= x < vocabulary for x in (self.no_timestamps, *self.languages.values())):
            raise ModelError(
                f"{self.source} names tokens beyond the decoder's {vocabulary:,}, so it belongs to "
                "another model; put the original's beside this one"
            )

    def facts(self) -> Iterator[Fact]:
        yield Fact(None, "languages", str(len(self.languages) or "only English"), self.source)
        if self.language and self.languages:
            yield Fact(None, "language", self.language, self.source)


def read_whisper(folder: ModelFolder, config: Settings) -> WhisperSettings:
    stated, source = read_settings(folder, "generation_config.json"), "generation_config.json"
    languages, tasks = _tokens(stated.part("lang_to_id")), _tokens(stated.part("task_to_id"))
    is_large = config.get("vocab_size", 0) >= _MULTILINGUAL_VOCABULARY
    is_multilingual = stated.get("is_multilingual", bool(languages) or is_large)
    no_timestamps = stated.get("no_timestamps_token_id", 0)
    if not no_timestamps or (is_multilingual and not (languages and tasks)):
        named, source = _added_tokens(folder), "tokenizer.json"
        no_timestamps = named.get("notimestamps", 0)
        languages = {
            name: token for name, token in named.items() if re.fullmatch("[a-z]{2,3}", name)
        }
        tasks = {name: named[name] for name in ("transcribe", "translate") if name in named}
    has_tasks = languages and {"transcribe", "translate"} <= tasks.keys()
    if no_timestamps <= 0 or (is_multilingual and not has_tasks):
        raise ModelError(
            "no file names Whisper's special tokens; put the original's generation_config.json "
            "beside the model"
        )
    pairs = stated.get("forced_decoder_ids", list[object]())
    forced = [pair[-1] for pair in pairs if isinstance(pair, list) and pair]
    language = stated.get("language", "") or next(
        (x for x in languages if languages[x] in forced), ""
    )
    task = stated.get("task", "") or next((x for x in tasks if tasks[x] in forced), "")
    has_latest = "max_initial_timestamp_index" in stated.values
    return WhisperSettings(
        source,
        languages if is_multilingual else {},
        tasks if is_multilingual else {},
        no_timestamps,
        max(stated.get("max_initial_timestamp_index", 0), 0) if has_latest else None,
        stated.get("no_speech_threshold", 0.6),
        stated.get("logprob_threshold", -1.0),
        language_code(language) if language and is_multilingual else None,
        task == "translate",
    )


def _tokens(settings: Settings) -> dict[str, int]:
    """Return a table's token ids by their names, without the brackets of <|en|>."""
    return {name.strip("<|>"): settings.get(name, 0) for name in settings.values}


def _added_tokens(folder: ModelFolder) -> dict[str, int]:
    tokenizer = read_settings(folder, "tokenizer.json")
    added = (one for one in tokenizer.get("added_tokens", list[object]()) if isinstance(one, dict))
    return _tokens(Settings(tokenizer.source, {str(x.get("content")): x.get("id") for x in added}))
