"""Language codes, and the Snowball stemmer of each."""

import re

import numpy as np
import Stemmer

from mlnb.documents import Strings
from mlnb.errors import UsageError
from mlnb.runtime.reporting import log
from mlnb.runtime.types import Keys
from mlnb.text.words import readable, spell, split_words, string_keys

# An ISO 639 code, and then perhaps a script, a region or a variant.
_CODE = re.compile(r"[a-z]{2,3}(_[a-z0-9]{2,8})*")
# Snowball knows both written forms of Norwegian by their common code only.
_ALIASES = {"nb": "no", "nob": "no", "nn": "no", "nno": "no"}
NO_STEMS = np.zeros(0, np.uint64)


def stemmer_for(code: str) -> str:
    """What Snowball calls the stemmer for a code such as `fi` or `pt_br`; empty if it has none."""
    if not _CODE.fullmatch(code):
        return ""
    language = code.partition("_")[0]
    language = _ALIASES.get(language, language)
    try:
        Stemmer.Stemmer(language)
    except KeyError:
        return ""
    return language


def check_language_code(code: str) -> None:
    """Refuse a malformed code, and say so if a well-formed one has no stemmer. Empty means unknown."""
    if not code:
        return
    if not _CODE.fullmatch(code):
        raise UsageError(f"language must be a code such as fi, deu or pt-BR, not {code!r}")
    if not stemmer_for(code):
        log.info(f"there is no stemmer for the language {code}, so names are matched as in any language")


def snowball_keys(spellings: Strings, stemmer: str) -> Keys:
    """The keys of these folded words' stems; none without a stemmer."""
    if not stemmer:
        return NO_STEMS
    # A stemmer must not be shared between threads.
    return string_keys(Strings.of(Stemmer.Stemmer(stemmer, 0).stemWords(list(map(readable, spellings)))))


def text_snowball_keys(folded: Strings, stemmer: str) -> Keys:
    """The same for every word of these texts. The stemmer sees each distinct word once."""
    words = split_words(folded.data, folded.offsets)
    _, first, which = np.unique(words.keys, return_index=True, return_inverse=True)
    return snowball_keys(spell(folded, words.spans[first]), stemmer)[which]
