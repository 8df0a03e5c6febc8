"""From scored candidates to what was asked for: the chosen set, a ranking, or all above a threshold."""

from typing import NamedTuple

import numpy as np

from mlnb.arrays import Bools, Floats, Ids, Longs, int64
from mlnb.jit.kernels import routine, subkernel
from mlnb.naive_bayes.search import Workspace
from mlnb.naive_bayes.selection import item_of, key_of, select_best
from mlnb.settings import Settings


class Decision(NamedTuple):
    """A row of candidates per document. `scores` order them even where `probabilities` round to 0 or 1."""

    offsets: Longs
    labels: Ids
    scores: Floats
    probabilities: Floats
    chosen: Bools


class Selection(NamedTuple):
    """The chosen (or all) candidates of at least `threshold`, made up to `fewest` and cut to `most`."""

    only_chosen: bool
    threshold: float
    fewest: int
    most: int

    @staticmethod
    def of_sets(settings: Settings) -> "Selection":
        """The sets that the ranker's rule, or EGIA, chooses. EGIA itself sees to the fewest labels."""
        return Selection(True, 0.0, settings.min_labels if settings.ranker else 0, settings.max_labels)


# Offsets, labels and their probabilities: a row per document, best first. Python takes a bare tuple sooner.
Answers = tuple[Longs, Ids, Floats]


@routine
def answer(
    decision: Decision, selection: Selection, allowed: Bools, space: Workspace
) -> tuple[Answers, Longs]:
    """The selected labels, and their indexes in the decision. An empty `allowed` allows every label."""
    offsets, places = np.empty(len(decision.offsets), np.int64), np.empty(len(decision.labels), np.int64)
    size = _answer(decision, selection, allowed, space, offsets, places)
    labels, probabilities = np.empty(size, np.int32), np.empty(size, np.float32)
    for rank in range(size):
        labels[rank], probabilities[rank] = (
            decision.labels[places[rank]],
            decision.probabilities[places[rank]],
        )
    return (offsets, labels, probabilities), places[:size]


@subkernel
def _answer(
    decision: Decision, selection: Selection, allowed: Bools, space: Workspace, offsets: Longs, places: Longs
) -> int:
    keys = space.keys
    size = offsets[0] = 0
    for row in range(len(offsets) - 1):
        count = int64(0)
        # First the selected candidates, then others if those are too few.
        for selected in (True, False):
            start = count
            for place in range(decision.offsets[row], decision.offsets[row + 1]):
                fits = decision.probabilities[place] >= selection.threshold
                fits &= decision.chosen[place] or not selection.only_chosen
                keys[count] = key_of(decision.scores[place], place)
                count += fits == selected and (len(allowed) == 0 or allowed[decision.labels[place]])
            wanted = selection.most if selected else selection.fewest - start
            count = start + select_best(keys[start:], count - start, wanted, space.spare)
            if count >= selection.fewest:
                break
        if start:
            select_best(keys, count, count, space.spare)
        for key in keys[:count]:
            places[size] = item_of(key)
            size += 1
        offsets[row + 1] = size
    return size
