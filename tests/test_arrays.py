import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mlnb.arrays import offsets_of, sorted_distinct_rows, sum_rows, take_rows

ROWS = st.lists(st.lists(st.integers(-1, 9), max_size=5), min_size=1)


def flat(rows):
    return offsets_of(list(map(len, rows))), np.array(list(itertools.chain(*rows)), np.int32)


def nested(offsets, items):
    return [items[start:end].tolist() for start, end in itertools.pairwise(offsets)]


@given(ROWS, st.lists(st.integers(0, 99)))
def test_row_helpers_agree_with_lists(rows, picks):
    offsets, items = flat(rows)
    picks = np.array(picks, np.int64) % len(rows)
    assert nested(*take_rows(offsets, picks, items)) == [rows[pick] for pick in picks]
    assert sum_rows(offsets, items).tolist() == list(map(sum, rows))
    owners = np.repeat(np.arange(len(rows)), np.diff(offsets))
    assert nested(*sorted_distinct_rows(owners, items, len(rows))) == [
        sorted(set(row) - {-1}) for row in rows
    ]


def test_taking_rows_longer_than_a_piece():
    rows = [[], list(range(200_000)), [], [1, 2], list(range(70_000))]
    offsets, items = flat(rows)
    assert nested(*take_rows(offsets, np.arange(4, -1, -1), items)) == rows[::-1]
