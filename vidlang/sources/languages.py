"""Language tags as file names and containers spell them."""

import re
from functools import lru_cache

import langcodes

_TAG = re.compile(r"([a-z]{2,3})(?:[-_][\w-]+)?")
_NAMES = {
    "arabic": "ar",
    "chinese": "zh",
    "dutch": "nl",
    "english": "en",
    "french": "fr",
    "german": "de",
    "hindi": "hi",
    "italian": "it",
    "japanese": "ja",
    "korean": "ko",
    "polish": "pl",
    "portuguese": "pt",
    "russian": "ru",
    "spanish": "es",
    "turkish": "tr",
}


@lru_cache(maxsize=4096)
def language_of(tag: str) -> str:
    """The bare language (`en` for `eng`, `en-US`, `en-orig` or `English`); empty if `tag` does not look like one."""
    tag = tag.strip().lower()
    match = _TAG.fullmatch(_NAMES.get(tag, tag))
    return (langcodes.Language.get(match[1]).language or "") if match else ""


def same_language(a: str | None, b: str | None) -> bool:
    """Whether two tags name one language, whatever the region or script. An unknown language (`und`) matches none."""
    return language_of(a or "") == language_of(b or "") != ""
