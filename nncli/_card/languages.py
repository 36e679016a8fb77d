"""Name the languages that Whisper knows, so that a user may give either a name or its code."""

import re

# fmt: off
_NAMES = {
    "af": "afrikaans", "am": "amharic", "ar": "arabic", "as": "assamese", "az": "azerbaijani",
    "ba": "bashkir", "be": "belarusian", "bg": "bulgarian", "bn": "bengali", "bo": "tibetan",
    "br": "breton", "bs": "bosnian", "ca": "catalan valencian", "cs": "czech", "cy": "welsh",
    "da": "danish", "de": "german", "el": "greek", "en": "english", "es": "spanish castilian",
    "et": "estonian", "eu": "basque", "fa": "persian farsi", "fi": "finnish", "fo": "faroese",
    "fr": "french", "gl": "galician", "gu": "gujarati", "ha": "hausa", "haw": "hawaiian",
    "he": "hebrew", "hi": "hindi", "hr": "croatian", "ht": "haitian",
    "hu": "hungarian", "hy": "armenian", "id": "indonesian", "is": "icelandic", "it": "italian",
    "ja": "japanese", "jw": "javanese jv", "ka": "georgian", "kk": "kazakh", "km": "khmer",
    "kn": "kannada", "ko": "korean", "la": "latin", "lb": "luxembourgish", "ln": "lingala",
    "lo": "lao", "lt": "lithuanian", "lv": "latvian", "mg": "malagasy", "mi": "maori",
    "mk": "macedonian", "ml": "malayalam", "mn": "mongolian", "mr": "marathi", "ms": "malay",
    "mt": "maltese", "my": "burmese myanmar", "ne": "nepali", "nl": "dutch flemish",
    "nn": "nynorsk", "no": "norwegian nb", "oc": "occitan", "pa": "punjabi panjabi", "pl": "polish",
    "ps": "pashto", "pt": "portuguese", "ro": "romanian moldovan", "ru": "russian",
    "sa": "sanskrit", "sd": "sindhi", "si": "sinhala sinhalese", "sk": "slovak", "sl": "slovenian",
    "sn": "shona", "so": "somali", "sq": "albanian", "sr": "serbian", "su": "sundanese",
    "sv": "swedish", "sw": "swahili", "ta": "tamil", "te": "telugu", "tg": "tajik", "th": "thai",
    "tk": "turkmen", "tl": "tagalog filipino", "tr": "turkish", "tt": "tatar", "uk": "ukrainian",
    "ur": "urdu", "uz": "uzbek", "vi": "vietnamese", "yi": "yiddish", "yo": "yoruba",
    "yue": "cantonese", "zh": "chinese mandarin",
}
# fmt: on


def language_code(language: str) -> str:
    """Return the code for any of fr, French, fr-CA and <|fr|>. An unknown one stays as it is."""
    name = re.split("[-_ ]", language.strip("<|> ").lower())[0]
    return next((code for code, names in _NAMES.items() if name in names.split()), name)
