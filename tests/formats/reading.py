"""What the tests of readers share: batches as plain Python values."""

from itertools import pairwise

from mlnb.io.batches import batches
from mlnb.strings import Strings


def rows(documents, labels=None, purpose="train", **options):
    """(content, labels) for each document. Counts come as (key, value) pairs."""
    found = []
    for batch in batches(documents, labels, purpose=purpose, **options):
        names = list(batch.labels)
        label_lists = [names[start:end] for start, end in pairwise(batch.label_offsets)]
        found += zip(_contents(batch.content), label_lists, strict=True)
    return found


def texts(documents):
    return [content for content, _ in rows(documents, purpose="predict")]


def ids(documents, purpose="predict"):
    return [id for batch in batches(documents, purpose=purpose) for id in batch.row_ids()]


def _contents(content):
    if isinstance(content, Strings):
        return list(content)
    pairs = list(zip(content.keys.tolist(), content.values.tolist(), strict=True))
    return [pairs[start:end] for start, end in pairwise(content.offsets)]
