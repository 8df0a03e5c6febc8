from typing import NamedTuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.terms import terms_of
from mlnb.training.sampling import Reservoir, content_hashes


class Lots(NamedTuple):
    hashes: np.ndarray

    def take(self, rows):
        return Lots(self.hashes[rows])

    @classmethod
    def join(cls, parts):
        return Lots(np.concatenate([part.hashes for part in parts]))


@given(st.lists(st.lists(st.integers(0, 40)), min_size=1), st.integers(0, 30))
def test_a_reservoir_keeps_the_lowest_hashes_and_never_splits_equals(parts, budget):
    reservoir = Reservoir(budget, lambda part: np.ones(len(part.hashes), np.int64))
    for part in parts:
        reservoir.add(Lots(np.array(part, np.uint64)))
    hashes = [each for part in parts for each in part]
    assert reservoir.finish().hashes.tolist() == [
        each for each in hashes if sum(other <= each for other in hashes) <= budget
    ]


def test_duplicates_share_a_lot_and_the_seed_changes_it():
    texts = Strings.of(["old oak tree bark", "Bark, TREE; oak old old", "young elm leaf bud"])
    terms, _ = terms_of(texts, Settings(word_pairs=False))
    first, copy, other = content_hashes(terms, 0)
    assert first == copy != other
    assert content_hashes(terms, 1)[0] != first
