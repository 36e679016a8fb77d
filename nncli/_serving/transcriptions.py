"""Answer /v1/audio/transcriptions and /v1/audio/translations with a pipeline for speech."""

from contextlib import closing
from math import ceil
from typing import Annotated, ClassVar, Literal

from pydantic import Field
from starlette.responses import PlainTextResponse, Response

from .._inputs import InputRequest
from .._inputs.contents import Encoded, InputData
from .._inputs.files import identify
from .._pipeline import Outcome
from .._tasks.transcript import Transcript
from .._writing.text import Document
from .call import ApiCall
from .events import Events
from .models import Catalog, ServedModel
from .parameters import Parameters
from .pipelines import Outcomes, ServedPipeline
from .replies import RequestError

_TIMED_FORMS = "verbose_json", "srt", "vtt"


class TranscriptionRequest(Parameters):
    neutral: ClassVar = {
        "prompt": ("",),
        "chunking_strategy": ("auto",),
        "timestamp_granularities[]": ("segment",),
    }

    model: str
    language: str | None = None
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    # Decoding is always greedy.
    temperature: Annotated[float, Field(ge=0, le=0)] = 0
    stream: bool = False


def transcribe(task: str, catalog: Catalog, call: ApiCall) -> Document | Response | Events:
    """Transcribe the form's file, or if the `task` is "translate", write it in English."""
    files = [x for key, x in call.form or () if key == "file" and isinstance(x, Encoded)]
    if len(files) != 1:
        raise RequestError(400, "the request must be a multipart form with one 'file'", "file")
    fields = [field for field in call.form or () if field[1] is not files[0]]
    # A list's field is repeated, and any of its values may be one that is not supported.
    neutral = TranscriptionRequest.neutral
    given = {key: x for key, x in fields if x not in neutral.get(key, ())}
    asked = TranscriptionRequest.of(given, is_text=True)
    if asked.stream and asked.response_format in _TIMED_FORMS:
        raise RequestError(400, "a stream has only text; ask for json", "response_format")
    pipeline, sound = _pipeline_for(catalog.find(asked.model), task, asked), identify(files[0])
    if not (isinstance(sound, Encoded) and sound.kind in ("sound", "media")):
        raise RequestError(400, f"'{files[0].path}' is no sound that nncli can read", "file")
    reader, named = pipeline.preparation.reader, [(None, InputData(sound.path, sound))]
    outcomes = pipeline.outcomes(call, lambda: reader.sources(named, InputRequest()), asked.stream)
    if asked.stream:
        return _events(outcomes)
    (outcome,) = outcomes
    return _reply(_transcript_in(outcome), asked.response_format, task, call.seconds_heard)


def _pipeline_for(model: ServedModel, task: str, asked: TranscriptionRequest) -> ServedPipeline:
    pipeline = None if model.language else model.pipeline
    if pipeline and pipeline.card.log_mel and pipeline.card.flags.has_decoder:
        return pipeline.with_flags(
            task=task, language=asked.language or pipeline.card.flags.language
        )
    if not (
        pipeline and task == "transcribe" and pipeline.preparation.task("sound").name == "speech"
    ):
        raise model.cannot(f"{task} speech")
    if asked.language:
        raise RequestError(400, "this model has no choice of language", "language")
    if asked.response_format in _TIMED_FORMS:
        raise RequestError(
            400, "this model gives no times; ask for json or text", "response_format"
        )
    return pipeline


def _transcript_in(outcome: Outcome) -> Transcript:
    if outcome.sample.error:
        raise outcome.sample.error
    assert isinstance(outcome.answer, Transcript)
    return outcome.answer


def _reply(transcript: Transcript, form: str, task: str, seconds: float) -> Document | Response:
    document = {"text": transcript.text, "usage": {"type": "duration", "seconds": ceil(seconds)}}
    if form == "json":
        return document
    if form == "verbose_json":
        segments = [{"id": at, **x._asdict()} for at, x in enumerate(transcript.segments or ())]
        details = {"task": task, "language": transcript.language or "", "duration": seconds}
        return details | document | {"segments": segments}
    subtitles = {"srt": transcript.to_srt, "vtt": transcript.to_vtt}
    return PlainTextResponse(subtitles[form]() if form in subtitles else f"{transcript.text}\n")


def _events(outcomes: Outcomes) -> Events:
    has_begun = False
    with closing(outcomes):
        for outcome in outcomes:
            text = _transcript_in(outcome).text
            # A model that gives no parts has all of its text in one.
            if outcome.is_partial or not has_begun:
                yield {
                    "type": "transcript.text.delta",
                    "delta": text if has_begun else text.lstrip(),
                }
                has_begun = True
    yield {"type": "transcript.text.done", "text": text}
