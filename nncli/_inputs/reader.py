"""Convert files and texts into a lazy stream of samples.

A folder's files, a video's frames, a sound's windows and a file's lines all come out as the same
stream. So one loop runs them all, and nothing is decoded before it is asked for.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

import numpy as np

from .._card import ModelCard, Role
from .._card.sounds import as_rate
from .._card.tokenizer import NEEDS_TOKENIZER
from .._reading import protect
from ..runtime.network import STRING, InputError
from .arrays import to_array
from .contents import Drawn, Encoded, InputData, Listed, Picture, Say, Text, is_prose
from .recordings import Recording, read_recording
from .request import FileSet, InputRequest, Named, file_set, input_ports
from .samples import Sample, SampleOrigin, numbered
from .sounds import fixed_length, sounds_in
from .texts import TYPED, texts_in, typed_texts

Sources: TypeAlias = Callable[[], Mapping[str, InputData]]

UNDECODED = "undecoded"
_LONG_VIDEO_BYTES = 2**23


class SampleReader:
    """A reader makes one model's samples.

    `hears_whole` tells whether the model's task takes a recording as one sample.
    """

    def __init__(self, card: ModelCard, say: Say, hears_whole: Callable[[], bool]) -> None:
        self._card, self._say, self._hears_whole = card, say, hears_whole
        self.ports = input_ports(card)

    def read(
        self, request: InputRequest, track: Callable[[list[Path]], Iterator[Path]] = iter
    ) -> tuple[FileSet | None, Iterator[Sample]]:
        """Return the files to run one by one, if there are any, and all the samples.

        The files pass through `track` as they are opened, which can show the progress.
        """
        if request.pairs and not request.texts:
            raise InputError("--pair needs --text; for a file of pairs, use a .tsv file")
        files = list(map(self.ports.split, request.files))
        given = (*(path for _, path in files), *request.texts, *request.pairs)
        protect(path for path in given if isinstance(path, Path))
        if (found := file_set(files, request, self._say)) is None:
            return None, self.of_files(files, request)
        each = (self.of_files(found.inputs_with(x), request, str(x)) for x in track(found.items))
        return found, chain.from_iterable(each)

    def sources(
        self, files: Sequence[tuple[str | None, Path | InputData]], request: InputRequest
    ) -> dict[str, InputData]:
        """Open one run's files, and add the request's texts."""
        sources = self.ports.assign(files, self._say)
        if not request.texts:
            return sources
        texts = typed_texts(request.texts, request.pairs, self._card.answers_questions)
        return self.with_texts(sources, texts)

    def of_files(
        self, files: Sequence[Named], request: InputRequest, file: str | None = None
    ) -> Iterator[Sample]:
        return self.of_sources(lambda: self.sources(files, request), file)

    def of_sources(self, sources: Sources, file: str | None = None) -> Iterator[Sample]:
        """Make samples of what `sources` returns.

        It is called when the first sample is wanted, so that its failure becomes a sample too.
        """

        def samples() -> Iterator[Sample]:
            yield from self._samples(sources(), file)

        return numbered(samples(), file)

    def undecoded(self, sources: Sources, file: str | None = None) -> Iterator[Sample]:
        """Do as `of_sources`, but leave the decoding to another process, in an UNDECODED sample.

        Texts and long videos are decoded all the same, so that their parts can be shared out.
        """

        def samples() -> Iterator[Sample]:
            found = self._with_sentences(sources())
            if any(self._has_many_parts(Sample(UNDECODED, found, port)) for port in found):
                yield from self._samples(found, file)
            else:
                yield Sample(UNDECODED, found, place=SampleOrigin(file))

        return numbered(samples(), file)

    def _has_many_parts(self, sample: Sample) -> bool:
        content = sample.content
        if isinstance(content, Encoded) and content.kind == "media" and not content.is_whole:
            return content.path.stat().st_size > _LONG_VIDEO_BYTES and self._are_images(sample)
        return isinstance(content, Iterator)

    def with_texts(
        self, sources: Mapping[str, InputData], texts: Iterator[Text]
    ) -> dict[str, InputData]:
        """Add typed texts, for the input of token ids, or else for the one input of strings."""
        card = self._card
        strings = [name for name in card.model.input_names if card.inputs[name].dtype == STRING]
        if not card.ids and len(strings) != 1:
            taken = ", ".join(f"'{name}' {tensor.info}" for name, tensor in card.inputs.items())
            raise InputError(
                "text needs one input of token ids or of strings, and the model takes "
                + (taken or "none")
            )
        if (port := card.ids or strings[0]) in sources:
            raise InputError(f"the input '{port}' is given twice: as text, and by --input")
        if card.ids:
            return {port: InputData(TYPED, ((None, text) for text in texts)), **sources}
        listed = list(texts)
        if any(one.pair is not None for one in listed):
            raise InputError(f"the input '{port}' takes single strings, and not pairs")
        return {
            port: InputData(TYPED, Listed(np.array([x.text for x in listed], STRING))),
            **sources,
        }

    def _samples(self, given: Mapping[str, InputData], file: str | None) -> Iterator[Sample]:
        """Yield the samples of one set of inputs.

        One input's file may give several. The other inputs stay the same for all of those.
        """
        sources = self._with_sentences(given)
        real = [source.path for source in sources.values() if not isinstance(source.content, Drawn)]
        base = Sample("array" if real else "random", sources, place=SampleOrigin(file))
        main, series = None, None
        for name in sources:
            if (parts := self._parts(replace(base, port=name))) is None:
                continue
            first = list(islice(parts, 2))
            if first[1:] and series:
                raise InputError("only one input may have several frames, windows or texts")
            base = replace(base, sources={**base.sources, name: first[0].sources[name]})
            main = main or first[0]
            series = chain(first, parts) if first[1:] else series
        for sample in series or [main or base]:
            varying = {sample.port: sample.sources[sample.port]} if sample.port else {}
            path = varying[sample.port].path if sample.port else next(iter(real), None)
            origin = SampleOrigin(file or (str(path) if path else None), *sample.place[1:])
            yield Sample(sample.kind, {**base.sources, **varying}, sample.port, origin)

    def _with_sentences(self, sources: Mapping[str, InputData]) -> dict[str, InputData]:
        """Replace a text file for the token ids by its texts, unless it holds ids."""
        card, roles = self._card, (Role.TOKEN_IDS, Role.ATTENTION_MASK, Role.SEGMENTS)
        for name in card.with_role(*roles) if card.ids else ():
            path, file = sources.get(name, (TYPED, None))
            if not (isinstance(file, Encoded) and file.kind == "text"):
                continue
            if not (is_prose(file.start()) or (card.flags.has_tokenizer and name == card.ids)):
                continue
            if card.has_tokenizer:
                others = {key: source for key, source in sources.items() if key != name}
                return {**others, str(card.ids): InputData(path, texts_in(file))}
            try:  # A few numbers may lie under a long title.
                to_array(path, file, card.inputs[name].info, card.known(name))
            except InputError as error:
                raise InputError(f"{error}\nIf it holds sentences: {NEEDS_TOKENIZER}.") from None
        return dict(sources)

    def _parts(self, sample: Sample) -> Iterator[Sample] | None:
        """Return the samples that this input's data gives, or None if that is plain numbers."""
        assert sample.port
        source, content = sample.sources[sample.port], sample.content
        if isinstance(content, Iterator):
            return (_part(sample, "text", text, SampleOrigin(line=line)) for line, text in content)
        if isinstance(content, Picture):
            return iter([replace(sample, kind="image")])
        if isinstance(content, Recording) or (source.is_media and not self._are_images(sample)):
            return self._sounds(sample)
        return self._images(sample) if source.is_media else None

    def _are_images(self, sample: Sample) -> bool:
        """Return whether a file is read as images.

        A video is its frames to a model that takes images, and its sound to any other.
        """
        assert sample.port
        card, file = self._card, sample.content
        if file.kind != "media":
            return bool(file.kind == "image")
        shape = card.known(sample.port) or (None,) * 4
        axis = card.sound(sample.port).time_axis(shape)
        is_waveform = axis is not None and (len(shape) < 4 or shape[axis] is not None)
        if card.describes_sound or is_waveform or not card.image(sample.port).layout(shape):
            return False
        from .media import has_video

        return has_video(file)

    def _images(self, sample: Sample) -> Iterator[Sample]:
        if sample.content.kind == "media":
            from .media import frames_in

            for frame, (picture, time) in enumerate(frames_in(sample.content)):
                yield _part(sample, "image", picture, SampleOrigin(frame=frame, start=time))
        else:
            from .pictures import pictures_in

            for frame, picture in enumerate(pictures_in(sample.content)):
                yield _part(sample, "image", picture, SampleOrigin(frame=frame))

    def _sounds(self, sample: Sample) -> Iterator[Sample]:
        assert sample.port
        card, recording = self._card, sample.content
        # A model that takes no waveform is refused before the file is decoded.
        fixed_length(recording.path, card, sample.port)
        if isinstance(recording, Encoded):
            recording = read_recording(recording, card, self._given_rate(sample.sources))
        if self._hears_whole() and not (card.flags.windows or card.flags.hop):
            yield _part(sample, "sound", recording, SampleOrigin())
            return
        for sound in sounds_in(recording, card, sample.port, sample.sources):
            start, end = sound.window.start / sound.rate, sound.window.end / sound.rate
            origin = SampleOrigin(start=start, end=end) if sound.windowing else SampleOrigin()
            yield _part(sample, "sound", sound, origin)

    def _given_rate(self, sources: Mapping[str, InputData]) -> int | None:
        card = self._card
        for name in sources.keys() & set(card.with_role(Role.RATE)):
            path, content = sources[name]
            if not isinstance(content, Drawn):
                values, _ = to_array(path, content, card.inputs[name].info, card.known(name))
                return as_rate(next(values.flat, None), "the rate input")
        return None


def _part(sample: Sample, kind: str, content: object, origin: SampleOrigin) -> Sample:
    return Sample(kind, sample.holding(content).sources, sample.port, origin)
