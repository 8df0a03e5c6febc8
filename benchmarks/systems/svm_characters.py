"""The SVM on word 1- and 2-grams, and on character 2- to 5-grams from a text's start."""

from functools import partial

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union

from benchmarks.systems import svm

_CHARACTERS = 600


def start_of(text: str) -> str:
    return text[:_CHARACTERS].lower()


# On long texts, terms of a single document would be most of the weights, and take gigabytes.
_tfidf = partial(TfidfVectorizer, sublinear_tf=True, min_df=2)
_words = _tfidf(ngram_range=(1, 2))
_characters = _tfidf(analyzer="char_wb", ngram_range=(2, 5), preprocessor=start_of)

VARIANTS, load = svm.VARIANTS, svm.load
train = partial(svm.train, make_union(_words, _characters))
