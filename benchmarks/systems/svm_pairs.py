"""The SVM on words, with the first ones counted three times, and on pairs of words from a text's start."""

import re
from functools import partial
from itertools import pairwise

from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.systems import svm

_LEAD_WORDS = 12
_PAIRED_WORDS = 40


def terms_of(text: str) -> list[str]:
    words = re.findall(r"\w+", text.lower())
    return [*words, *2 * words[:_LEAD_WORDS], *map(" ".join, pairwise(words[:_PAIRED_WORDS]))]


VARIANTS, load = svm.VARIANTS, svm.load
train = partial(svm.train, TfidfVectorizer(analyzer=terms_of, sublinear_tf=True))
