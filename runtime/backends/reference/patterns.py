"""Regular expressions for ONNX's RegexFullMatch and Tokenizer, which are specified as RE2's.

RE2 matches in time that is linear in the string. Python's `re` has another syntax, and backtracks,
so a model's pattern could make it take exponential time.
"""

from collections.abc import Iterator

from ...network import LayerError


class Pattern:
    """A pattern is a compiled regular expression.

    With `longest`, a search gives the longest match at its start, and not the first alternative.
    """

    def __init__(self, text: str, longest: bool = False) -> None:
        import re2  # Few models need it, and listing the layers does without.

        options = re2.Options()
        options.log_errors = False  # RE2 would print each error to stderr as well.
        options.never_capture, options.longest_match = True, longest
        try:
            # The parser escapes a pattern's invalid UTF-8. RE2 gets those bytes, and refuses them.
            self._compiled = re2.compile(text.encode(errors="surrogateescape"), options)
        except re2.error as error:
            raise LayerError(
                f"the pattern cannot be read: {error.args[0].decode(errors='replace')}. RE2's "
                "syntax has no back-references or look-arounds, and no pattern may be too large"
            ) from None

    def matches(self, string: str) -> bool:
        """Return whether the whole string matches."""
        return self._compiled.fullmatch(_encoded(string)) is not None

    def find_all(self, string: str, least_length: int) -> Iterator[str]:
        """Yield the matches that are long enough. Any other lets the next begin within it."""
        data, start = _encoded(string), 0
        while start < len(data) and (match := self._compiled.search(data, start)):
            if len(found := _decoded(match[0])) >= least_length:
                yield found
                start = match.end()
            else:
                start = _next_character(data, match.start())

    def split(self, string: str) -> Iterator[str]:
        """Yield the parts between the matches. An empty match takes the next character with it."""
        data, start = _encoded(string), 0
        while start < len(data) and (match := self._compiled.search(data, start)):
            yield _decoded(data[start : match.start()])
            start = match.end() if match[0] else _next_character(data, match.start())
        yield _decoded(data[start:])


def _encoded(string: str) -> bytes:
    return string.encode(errors="surrogatepass")


def _decoded(data: bytes) -> str:
    try:
        return data.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        raise LayerError("the pattern matches a part of a character") from None


def _next_character(data: bytes, start: int) -> int:
    """Return the offset after the UTF-8 character at `start`."""
    end = start + 1
    while end < len(data) and data[end] & 0xC0 == 0x80:
        end += 1
    return end
