"""Copies of short documents behind words that have nothing to do with them.

In use a text comes with a banner, a greeting or a signature that training never saw. Fitted on these copies
too, the network learns which evidence holds up then.
"""

import random

import numpy as np

from mlnb.arrays import Longs
from mlnb.settings import Settings, has_lead
from mlnb.strings import Strings
from mlnb.text.terms import Terms, terms_of
from mlnb.text.words import as_typed

_ONE_IN = 4
_FEWEST_ADDED, _MOST_ADDED = 10, 30
# In a text of more bytes, so many words make little difference.
_LONGEST_TEXT = 400


def with_stray_words(terms: Terms, settings: Settings) -> tuple[Longs, Terms] | None:
    """Some of the rows, and their terms after words drawn from the others. None if no row is fit for that.

    Where there is a lead, the copies would only teach the network to distrust it. With an encoder, they would
    teach it that a vector is never misled.
    """
    if terms.normalised is None or terms.vectors is not None or has_lead(settings):
        return None
    sizes = np.diff(terms.normalised.offsets)
    short = np.flatnonzero((np.diff(terms.offsets) > 0) & (sizes <= _LONGEST_TEXT))
    if len(short) < _ONE_IN:
        return None
    texts, draw = list(map(as_typed, terms.normalised.take(short))), random.Random(settings.seed)
    words = " ".join(text for place, text in enumerate(texts) if place % _ONE_IN).split()
    if not words:
        return None
    copies = [
        " ".join([*draw.choices(words, k=draw.randint(_FEWEST_ADDED, _MOST_ADDED)), text])
        for text in texts[::_ONE_IN]
    ]
    rows = short[::_ONE_IN]
    fields = terms.fields and terms.fields.take(rows)
    return rows, terms_of(Strings.of(copies), settings)[0]._replace(fields=fields)
