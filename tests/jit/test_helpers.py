import itertools
import threading

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlnb.arrays import offsets_of, sorted_distinct_rows, sum_rows, take_rows
from mlnb.errors import UsageError
from mlnb.jit.kernels import subkernel
from mlnb.jit.numerics import log32, mix_all, unmix_all
from mlnb.threads import map_row_ranges, ordered_map, run_both, thread_count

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


@given(st.lists(st.integers(0, 2**64 - 1)))
def test_mixing_can_be_undone(keys):
    assert unmix_all(mix_all(np.array(keys, np.uint64))).tolist() == keys


def test_the_fast_logarithm():
    logarithm = numba.njit(lambda value: log32(value))
    values = np.concatenate([np.geomspace(1e-37, 1e38, 2000), np.linspace(0.5, 2, 2000), [1]]).astype(
        np.float32
    )
    assert [logarithm(value) for value in values] == pytest.approx(
        np.log(values.astype(float)), rel=5e-7, abs=0
    )


def test_results_come_in_order_even_if_work_ends_out_of_order():
    second_done = threading.Event()

    def work(item):
        if item == 0:
            assert second_done.wait(60)
        second_done.set()
        return item

    assert list(ordered_map(work, range(50), 3)) == list(range(50))


def test_only_a_few_items_are_taken_ahead():
    endless = itertools.count()
    assert next(ordered_map(str, endless, 4)) == "0"
    assert next(endless) < 20


def test_a_failure_on_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(ordered_map(lambda item: 1 / (item - 7), range(20), 3))


@pytest.mark.parametrize("lengths", [[], [0, 0], [10**6], [0, 10**6, 0], [500] * 300])
def test_row_ranges_cover_each_row_once(lengths):
    ranges = map_row_ranges(range, offsets_of(lengths), 3)
    assert list(itertools.chain(*ranges)) == list(range(len(lengths)))


@pytest.mark.parametrize("threads", [0, -1, 1.5, True, "2"])
def test_bad_thread_counts(threads):
    with pytest.raises(UsageError, match="threads must be"):
        thread_count(threads)


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")
def test_a_subkernel_has_no_unoptimised_machine_code_for_callers_to_be_linked_to():
    successor = subkernel(lambda number: number + 1)
    successor.compile((numba.int64,))
    (compiled,) = successor.overloads.values()
    assert compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name) == 0
    assert numba.njit(lambda number: successor(number))(1) == 2


def test_the_first_of_two_jobs_runs_where_ctrl_c_reaches_it():
    first, second = run_both(threading.current_thread, threading.current_thread, 2)
    assert first is threading.current_thread() is not second
