"""Long texts whose labels each rest on one phrase, and on the order of its words."""

import functools
import random

import mlnb

PHRASES = {"k1": "renal failure", "k2": "heart murmur", "k3": "brittle bones", "k4": "night sweats"}
FILLER = [f"{first}{second}" for first in range(10, 30) for second in "abcdefghijklmnopqrst"]


def note(draw, *phrases):
    """Every note has all the words of `PHRASES`, but side by side only those of the given ones."""
    absent = [phrase for phrase in PHRASES.values() if phrase not in phrases]
    parts = [*phrases, *" ".join(absent).split()]
    draw.shuffle(parts)
    return " ".join(
        [*draw.sample(FILLER, 30), *(f"{each} {' '.join(draw.sample(FILLER, 3))}" for each in parts)]
    )


def notes(count, seed=0):
    draw = random.Random(seed)
    for row in range(count):
        labels = sorted(draw.sample(sorted(PHRASES), draw.choice([1, 1, 2])))
        yield {"id": f"n{seed}-{row}", "text": note(draw, *map(PHRASES.get, labels)), "labels": labels}


def notes_with(phrase, label, count):
    draw = random.Random(phrase + label)
    return [{"id": f"{label}-{row}", "text": note(draw, phrase), "labels": [label]} for row in range(count)]


def train(records, **options):
    """Without pairs, only key phrases know the order of words."""
    return mlnb.train(list(records), **{"word_pairs": False} | options)


@functools.cache
def notes_model():
    return train(notes(120))
