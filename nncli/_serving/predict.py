"""Answer /predict, which takes what `nncli run` does and gives its JSON.

A request's files reach the readers as bytes, and its texts as texts. So nothing that it says is
ever taken for a path or an address.
"""

import re
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

from .._inputs import InputRequest
from .._inputs.contents import Encoded, InputData
from .._inputs.files import identify
from .._inputs.json_arrays import json_array
from .._inputs.reader import SampleReader
from .._outputs.report import Report, reports_of
from .._outputs.timeline import timeline_for
from .._reading import decode
from .._writing.text import Document
from .bodies import uploaded
from .call import BODY, ApiCall
from .models import Catalog
from .parameters import Parameters, parsed_json
from .pipelines import ServedPipeline
from .replies import RequestError, too_large

# A list of numbers is read as a file, since NumPy prints one without commas.
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{|\[\s*")')
_URL_ENCODED = re.compile(rb"[\w.:/%-]+=")
_MOST_FIELDS = 1000  # This is Starlette's limit for a multipart form.
_TEXT_FIELDS = "model", "text", "pair"
_Fields: TypeAlias = list[tuple[str, Any]]


class PredictQuery(Parameters):
    model: str | None = None
    values: bool = False


def predict(catalog: Catalog, call: ApiCall) -> Document:
    query, fields = PredictQuery.of(dict(call.query), is_text=True), _fields_of(call)
    if query.model is not None:
        fields.append(("model", query.model))
    names = {x for key, x in fields if key == "model" and isinstance(x, str)}
    if len(names) > 1:
        raise RequestError(400, "the request names several models", "model")
    model = catalog.find(next(iter(names), None))
    fields = [(key, x) for key, x in fields if key != "model" or not isinstance(x, str)]
    pipeline = model.pipeline
    if call.content_type == "text/plain" and pipeline.takes_text:
        fields = [("text", decode(BODY, call.body))]
    if not fields and pipeline.card.model.input_names:
        raise RequestError(400, "the request has no input: send a file, a text or JSON arrays")
    sources = partial(_sources, pipeline.preparation.reader, fields, pipeline.takes_text)
    with closing(pipeline.outcomes(call, sources)) as outcomes:
        reports = reports_of(outcomes, pipeline.card, lambda name: query.values, joins_texts=True)
        values = _Values(call.limits.max_body) if query.values else None
        return _document(model.name, pipeline, map(_checked, reports), values)


def _fields_of(call: ApiCall) -> _Fields:
    # Without a header, curl calls any body a URL-encoded form.
    is_unnamed, form = call.content_type in ("", "application/x-www-form-urlencoded"), call.form
    if call.content_type == "application/json" or (is_unnamed and _JSON.match(call.body)):
        document = parsed_json(call.body)
        return list(document.items()) if isinstance(document, dict) else [("inputs", document)]
    if call.content_type and is_unnamed and _URL_ENCODED.match(call.body):
        form = [*_url_encoded(call.body)]
    if form is None:
        return [("file", uploaded(BODY.name, call.body))]
    # A field for an input has numbers, as a text file would.
    return [
        (key, x if key in _TEXT_FIELDS or isinstance(x, Encoded) else uploaded(key, x.encode()))
        for key, x in form
    ]


def _url_encoded(body: bytes) -> list[tuple[str, str]]:
    try:
        return parse_qsl(
            body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS
        )
    except ValueError as error:
        raise RequestError(400, f"the form cannot be read: {error}") from None


def _sources(reader: SampleReader, fields: _Fields, takes_text: bool) -> dict[str, InputData]:
    """Sort the fields into files, arrays and texts, and give each to its input."""
    known = reader.ports.known
    files: list[tuple[str | None, InputData]] = []
    texts: dict[str, list[str]] = {"text": [], "pair": []}
    for key, value in _flattened(fields):
        strings = value if isinstance(value, list) and value else [value]
        are_texts = all(isinstance(x, str) for x in strings)
        if are_texts and (key in texts or (key == "inputs" and takes_text)):
            texts["pair" if key == "pair" else "text"] += strings
        elif key not in known and key not in ("file", "inputs"):
            names = ", ".join(f"'{name}'" for name in reader.ports.names)
            raise RequestError(
                400,
                f"'{key}' is not one of the model's inputs ({names}), and is not 'text' or 'pair' "
                "with strings, or 'file' or 'inputs'",
                key,
            )
        elif isinstance(value, Encoded):
            files.append((known.get(key), InputData(value.path, identify(value))))
        else:
            files.append((known.get(key), InputData(BODY, json_array(f"'{key}'", value))))
    if texts["pair"] and not texts["text"]:
        raise RequestError(400, "'pair' needs a 'text'", "pair")
    if len(set(map(len, texts.values())) - {0, 1}) > 1:
        raise RequestError(400, "give one 'pair' for all the texts, or one for each", "pair")
    return reader.sources(files, InputRequest(texts=texts["text"], pairs=texts["pair"]))


def _flattened(fields: _Fields) -> _Fields:
    """Return the fields, with those in an object under "inputs" among them."""
    groups = (
        x.items() if key == "inputs" and isinstance(x, dict) else [(key, x)] for key, x in fields
    )
    if not (flat := list(chain.from_iterable(groups))) and fields:
        raise RequestError(400, "'inputs' is empty", "inputs")
    return flat


def _checked(report: Report) -> Report:
    if report.sample.error:
        raise report.sample.error
    return report


class _Values:
    """These are one answer's whole outputs, which are bounded since JSON makes them far larger."""

    def __init__(self, most: int) -> None:
        self._most, self._bytes = most, 0

    def added_to(self, document: Document, report: Report) -> Document:
        outputs = [x | {"values": report.results[x["name"]].real} for x in document["outputs"]]
        self._bytes += sum(output["values"].nbytes for output in outputs)
        if self._bytes > self._most:
            raise too_large("the values have over {} bytes", self._most, "--max-body", "values")
        return document | {"outputs": outputs}


def _document(
    name: str, pipeline: ServedPipeline, reports: Iterable[Report], values: _Values | None
) -> Document:
    rows, timeline = [], None
    for report in reports:
        if report.joins or not report.sample.is_part:
            return values.added_to(report.alone(name), report) if values else report.alone(name)
        rows.append(values.added_to(report.row(), report) if values else report.row())
        if timeline := timeline or timeline_for(pipeline.card.flags, report.sample):
            timeline.add(report)
    return {"model": name, "rows": rows} | ({"timeline": timeline.stretches()} if timeline else {})
