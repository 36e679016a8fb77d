"""Regular expressions for ONNX's RegexFullMatch, which the standard specifies as RE2's.

RE2 matches in time that is linear in the string. Python's `re` has another syntax, and backtracks,
so a model's pattern could make it take exponential time.
"""

from ...network import LayerError


class Pattern:
    """A pattern is a compiled regular expression that tests whole strings."""

    def __init__(self, text: str) -> None:
        import re2  # Few models need it, and listing the layers does without.

        options = re2.Options()
        options.log_errors = False  # RE2 would print each error to stderr as well.
        options.never_capture = True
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
        return self._compiled.fullmatch(string.encode(errors="surrogatepass")) is not None
