"""Answer /v1/embeddings with a pipeline's vectors."""

from base64 import b64encode
from contextlib import closing
from typing import Annotated, Literal

from pydantic import Field, field_validator

from .._inputs.contents import Text
from .._inputs.samples import cause_of
from .._tasks.embedding import Embedding
from .._writing.text import Document
from .call import ApiCall
from .models import Catalog
from .parameters import Parameters
from .replies import RequestError


class EmbeddingRequest(Parameters):
    without_effect = ("user",)

    model: str
    input: str | Annotated[list[str], Field(min_length=1, fail_fast=True)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None

    @field_validator("input", mode="before")
    @classmethod
    def _without_token_ids(cls, given: object) -> object:
        if isinstance(given, list) and given and isinstance(given[0], int | list):
            message = "send texts, since a client's token ids are OpenAI's and not this model's"
            raise RequestError(400, message, "input", "unsupported_value")
        return given


def embed(catalog: Catalog, call: ApiCall) -> Document:
    asked = EmbeddingRequest.of_body(call)
    model = catalog.find(asked.model)
    texts = [asked.input] if isinstance(asked.input, str) else asked.input
    # A language model is refused at once, since its pipeline is another copy of its weights.
    pipeline = None if model.language else model.pipeline
    if (
        not (pipeline and pipeline.card.ids)
        or pipeline.preparation.task("text").name != "embedding"
    ):
        raise model.cannot("embed texts")
    if "" in texts:
        raise RequestError(400, "'input' has an empty text", "input")
    reader, data, tokens = pipeline.preparation.reader, list[Document](), 0
    with closing(pipeline.outcomes(call, lambda: reader.with_texts({}, map(Text, texts)))) as found:
        for index, outcome in enumerate(found):
            if error := outcome.sample.error:
                raise RequestError(400, f"text {index + 1}: {cause_of(error)}", "input")
            assert isinstance(outcome.answer, Embedding)
            vector = outcome.answer.vector
            if asked.dimensions not in (None, vector.size):
                message = f"the model's embeddings have {vector.size} dimensions, and no other"
                raise RequestError(400, message, "dimensions", "unsupported_value")
            is_packed = asked.encoding_format == "base64"
            values = b64encode(vector.astype("<f4").tobytes()).decode() if is_packed else vector
            data.append({"object": "embedding", "index": index, "embedding": values})
            tokens += outcome.tokens
    call.metrics.tokens.labels(model.name, "prompt").inc(tokens)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": model.name, "usage": usage}
