import itertools
import os
import threading

import pytest

import mlnb.threads
from mlnb.arrays import offsets_of
from mlnb.errors import UsageError
from mlnb.threads import map_row_ranges, ordered_map, run_both, thread_count

V1 = "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n2:cpuset:/\n"


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/pod/app\n", {"pod/cpu.max": "300000 100000\n", "pod/app/cpu.max": "800000 100000\n"}, 3),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "400000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, 4),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, None),
        ("", {}, None),
    ],
)
def test_a_quota_is_read_from_either_version_of_control_groups(tmp_path, membership, files, cores):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert mlnb.threads.cpu_quota(str(tmp_path / "membership"), str(tmp_path)) == cores


@pytest.mark.parametrize(("quota", "threads"), [(2, 2), (100, 64), (None, 64)])
def test_the_default_number_of_threads_follows_the_quota(monkeypatch, quota, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(mlnb.threads, "cpu_quota", lambda: quota)
    assert (thread_count(None), thread_count(5)) == (threads, 5)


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


def test_the_first_of_two_jobs_runs_where_ctrl_c_reaches_it():
    first, second = run_both(threading.current_thread, threading.current_thread, 2)
    assert first is threading.current_thread() is not second
