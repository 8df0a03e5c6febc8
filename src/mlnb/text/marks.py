"""Long runs of combining marks, which Unicode normalisers put in order in quadratic time."""

import re
import unicodedata
from itertools import groupby
from typing import Literal

LONG_RUN = 200
# No mark is a word character, but two halfwidth kana signs are, and decompose to marks.
_RUN = re.compile(rf"[\W\uff9e\uff9f]{{{LONG_RUN},}}")


def presort_marks(text: str, form: Literal["NFD", "NFKD"]) -> str:
    """An equivalent text, with its long runs of marks decomposed and sorted, so that normalising is quick."""
    if len(text) < LONG_RUN:
        return text

    def in_order(run: re.Match[str]) -> str:
        decomposed = "".join(unicodedata.normalize(form, character) for character in run[0])
        groups = groupby(decomposed, lambda character: unicodedata.combining(character) > 0)
        return "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)

    return _RUN.sub(in_order, text)
