"""Dividing the input among tasks. The partitions depend on the input alone, never on the workers."""

import os
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from mlnb.dask.cluster import Cluster, Future
from mlnb.errors import DataError
from mlnb.io.batches import batches
from mlnb.io.corpus import Corpus, Purpose, read
from mlnb.io.inputs import (
    Fragment,
    FragmentPlan,
    ScanResult,
    number_fragments,
    plan_fragments,
    scan,
)
from mlnb.io.streams import check_exists, is_pipe
from mlnb.io.tables.rows import log_summary
from mlnb.io.urls import is_url, local_path, redacted
from mlnb.records import Documents
from mlnb.reporting import captured, log, progress

# Counting wants few tables to add up; prediction wants answers that are soon done and small.
FRAGMENT_BYTES = {"train": 128 << 20, "predict": 8 << 20}
# Batches of about a megabyte that travel in one task. Dask frowns on tasks of over 10 MB.
_LOADED_BATCHES = {"train": 4, "predict": 1}
_DESCRIPTORS = ("/dev/std", "/dev/fd/", "/proc/")


class LoadedPartition(NamedTuple):
    """Documents that were read here, and travel with their task."""

    documents: list[Documents]

    def batches(self) -> Iterator[Documents]:
        return iter(self.documents)


Partition = Fragment | LoadedPartition


def partitions_of(
    cluster: Cluster, documents: Any, labels: Any, purpose: Purpose, numbered: bool, reads_here: bool = False
) -> Iterator[Partition]:
    """Divide the input, in order. Unless `numbered`, rows may get other numbers than in a local run.

    The rows of a record are joined only in what this process reads, which with `reads_here` is all.
    """
    kinds = (Corpus, os.PathLike, *([str] if purpose == "train" else []))
    items = documents if isinstance(documents, list | tuple) else [documents]
    are_files = all(isinstance(item, kinds) and getattr(item, "table", None) is None for item in items)
    if reads_here or labels is not None or not items or not are_files:
        return _loaded(batches(documents, labels, purpose=purpose), purpose)
    corpora = [item if isinstance(item, Corpus) else read([item]) for item in items]
    wholes = [_whole(corpus, path, purpose) for corpus in corpora for path in corpus.paths]
    if purpose == "train" and any(_is_read_once(whole.path) for whole in wholes):
        # A pipe could not be read again, should an id prove to repeat.
        return _loaded(batches(documents, purpose=purpose), purpose)
    return _partitions_of_files(cluster, wholes, numbered)


def _loaded(stream: Iterable[Documents], purpose: Purpose) -> Iterator[LoadedPartition]:
    remaining = iter(stream)
    while group := list(islice(remaining, _LOADED_BATCHES[purpose])):
        yield LoadedPartition(group)


def _whole(corpus: Corpus, path: str, purpose: Purpose) -> Fragment:
    """One whole file, with absolute paths for the workers, and without the corpus's many other paths."""
    arff_labels = corpus.arff_labels and _absolute(corpus.arff_labels)
    return Fragment(replace(corpus, paths=(), arff_labels=arff_labels), _absolute(path), purpose)


def _absolute(path: str) -> str:
    return path if path == "-" or is_url(path) else os.path.join(os.getcwd(), local_path(path))


def _is_read_once(path: str) -> bool:
    return is_pipe(path) or path.startswith(_DESCRIPTORS)


def _is_process_local(path: str) -> bool:
    return _is_read_once(path) or path.startswith("memory://")


class _File(NamedTuple):
    whole: Fragment
    # None for a file that is read here.
    plan: FragmentPlan | None
    # Of each fragment; or else of the whole, if its number of rows matters.
    scans: list[Future]


def _partitions_of_files(cluster: Cluster, wholes: list[Fragment], numbered: bool) -> Iterator[Partition]:
    # A mistyped name should not wait for the files before it, so all are planned first.
    files, planning = [], [_submit_planning(cluster, whole) for whole in wholes]
    for whole, future in zip(wholes, planning, strict=True):
        plan = None if future is None else future.result()
        to_scan = [] if plan is None else plan.fragments
        if plan is not None and not to_scan and _fits_one_task(whole, plan):
            to_scan = [whole] if numbered and whole is not wholes[-1] else []
        files.append(_File(whole, plan, [cluster.submit(_scan, fragment) for fragment in to_scan]))
    first_row = 1
    for file in files:
        in_place = file._replace(whole=replace(file.whole, first_row=first_row))
        first_row += yield from _partitions_of_file(cluster, in_place, numbered and file is not files[-1])


def _submit_planning(cluster: Cluster, whole: Fragment) -> Future | None:
    if _is_process_local(whole.path):
        check_exists(whole.path)
        return None
    return cluster.submit(_plan, whole, FRAGMENT_BYTES[whole.purpose])


def _fits_one_task(whole: Fragment, plan: FragmentPlan) -> bool:
    """Whether one task may take the file. Its predictions come back all at once, and would not stream."""
    return whole.purpose == "train" or plan.size <= FRAGMENT_BYTES[whole.purpose]


def _partitions_of_file(cluster: Cluster, file: _File, count_rows: bool) -> Generator[Partition, None, int]:
    """Yield the file's partitions. Return its number of rows, at least with `count_rows`."""
    whole, plan, scans = file
    if plan is not None and plan.fragments:
        results = _results_until_error(scans)
        if plan.is_confirmed_by(results):
            fragments, total = number_fragments(whole, plan.fragments, results)
            if results[-1].error:
                # Once more, now that the line's number is known.
                raise cluster.submit(_scan, fragments[-1]).result().error or results[-1].error
            yield from fragments
            log_summary(total)
            return total.rows
        scans = []
    if plan is not None and plan.size > FRAGMENT_BYTES[whole.purpose]:
        log.info(f"{redacted(whole.path)}: this file cannot be split, so one process reads all of it")
    if plan is None or not _fits_one_task(whole, plan):
        context = whole.context()
        yield from _loaded(whole.batches(context), whole.purpose)
        return context.rows
    yield whole
    if not count_rows:
        return 0
    found: ScanResult = (scans[0] if scans else cluster.submit(_scan, whole)).result()
    if found.error:
        raise found.error
    return found.context.rows


def _results_until_error(scans: list[Future]) -> list[ScanResult]:
    results: list[ScanResult] = []
    for future in scans:
        progress("checking the input", len(results), len(scans))
        results.append(future.result())
        if results[-1].error:
            break
    return results


def _plan(whole: Fragment, fragment_bytes: int) -> FragmentPlan:
    try:
        check_exists(whole.path)
    except DataError as error:
        raise DataError(f"{error} (on a worker: each must find the input under this name)") from None
    with captured():
        return plan_fragments(whole, fragment_bytes)


def _scan(fragment: Fragment) -> ScanResult:
    # The real reading will make the same notes, with the right line numbers.
    with captured():
        return scan(fragment)
