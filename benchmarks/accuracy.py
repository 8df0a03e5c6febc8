"""Accuracy: of each preset, without each part of `accurate` or of a record, and from few documents."""

import time
from collections.abc import Collection
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import mlnb
from benchmarks.datasets import RECORD_SETS, label_names_of, read_rows, records_of, unlabelled_of, unpack
from benchmarks.processes import Figures
from benchmarks.runs import COMPARED_PRESETS, Results, checked_sets, parser_for
from benchmarks.tables import table
from mlnb.io.batches import batches
from mlnb.ranking.sources import current_sources
from mlnb.records import Documents
from mlnb.training import pipeline

_MEASURES = {
    "micro-F1": "micro_f1",
    "macro-F1": "macro_f1",
    "P@1": "p@1",
    "F1@5": "f1@5",
    "nDCG@5": "ndcg@5",
    "calibration error": "calibration_error",
}
_VARIANTS: dict[str, dict[str, Any]] = {
    "as it is": {},
    "another seed": {"seed": 1},
    "no neighbours": {"neighbours": 0},
    "no names": {"without": ["phrases"]},
    "no key phrases": {"key_phrases": False},
    "no linear weights": {"head_labels": 0},
    "no stand-ins": {"without": ["spelling"]},
    "no negatives": {"unlabelled": "skip"},
    "no word pairs": {"word_pairs": False},
    "no extra weight for the lead": {"lead_weight": 1},
    "a fixed lead": {"lead_words": 12, "pair_words": 16},
    "no dev": {"dev": None},
}
# Each leaves out the columns of one role, on the sets of records that have those.
_OPTIONAL_ROLES = {"field_column": "no fields", "time_column": "no time"}
_DATED_VARIANTS: dict[str, dict[str, Any]] = {
    "`accurate`, shuffled dates": {"shuffles_dates": True},
    "`accurate`, no dev": {"dev": None},
    "`accurate`, precision 0.9": {"precision": 0.9},
    "`accurate`, precision 0.9, no dev": {"precision": 0.9, "dev": None},
}
_TARGET_MEASURES = {"accuracy": "accuracy", "precision": "micro_precision", "answered": "answered_share"}
# Mail banners of 20 words, which go before the test texts of these sets only.
_BANNERS = (
    "CAUTION: This email originated from outside the organisation. Do not click links or open attachments"
    " unless you know the sender.",
    "This message and its attachments are confidential. If you received it in error, please tell us and"
    " delete it immediately.",
    "Hello support team, I hope that you are all well today. Thank you in advance for your time and help.",
    "Sent through the contact form on our website by a signed in customer. Replies to this address are"
    " not read.",
)
_WITH_BANNERS = ("banking77",)
_FEW = (0, 5, 20, 60, 200, 1000)


def measure(
    source: Path, work: Path, without: Collection[str] = (), first: int | None = None, **options: Any
) -> Figures:
    """The scores on each test file of a model of the `first` documents that lacks the named sources."""
    folder, kept = unpack(source, work), [kind for kind in current_sources() if kind.name not in without]
    given = {"label_names": label_names_of(source), "dev": folder / "dev.tsv"}
    options = {**given, "unlabelled": unlabelled_of(folder), **options}
    texts, labels = read_rows(folder / "train.tsv")
    with mock.patch.object(pipeline, "current_sources", return_value=kept):
        started = time.process_time()
        model = mlnb.train(texts[:first], labels[:first], threads=1, **options)
    figures: Figures = {"training_seconds": time.process_time() - started}
    for path in sorted(source.glob("test*.tsv.gz"), key=lambda path: len(path.name)):
        figures[path.name.removesuffix(".tsv.gz")] = mlnb.evaluate(model, mlnb.read([path]), threads=1)
    if source.name in _WITH_BANNERS:
        texts, labels = read_rows(folder / "test.tsv")
        texts = [f"{banner} {text}" for banner, text in zip(cycle(_BANNERS), texts)]
        figures["test-banner"] = mlnb.evaluate(model, texts, labels, threads=1)
    return figures


def measure_records(
    source: Path, without: str | None = None, shuffles_dates: bool = False, **options: Any
) -> Figures:
    """The scores on `test` of a model of a set of records, read without the columns of one role."""
    columns, names_from = RECORD_SETS[source.name]
    roles = {role: names for role, names in columns.items() if role != without}
    train, dev, test = (mlnb.read([records_of(source, part)], **roles) for part in ("train", "dev", "test"))
    documents: Any = train
    if shuffles_dates:
        documents = Documents.join(list(batches(train, purpose="train")))
        np.random.RandomState(0).shuffle(documents.times)
    names = label_names_of(source.with_name(names_from)) if names_from else None
    started = time.process_time()
    model = mlnb.train(documents, threads=1, **{"label_names": names, "dev": dev, **options})
    return {"training_seconds": time.process_time() - started, "test": mlnb.evaluate(model, test, threads=1)}


def render(rows: dict[str, Figures]) -> str:
    steps: dict[str, dict[str, dict[str, Figures]]] = {"test": {}, "ablation": {}, "few": {}}
    for key, row in rows.items():
        step, name, variant = key.split(": ")
        for part in filter(lambda part: part.startswith("test"), row):
            steps[step].setdefault(name + part.removeprefix("test"), {})[variant] = row[part]
    tested = [
        [f"{name}, {system}", *(f"{scores[key]:.3f}" for key in _MEASURES.values())]
        for name, systems in steps["test"].items()
        for system, scores in systems.items()
    ]
    tables = [table(["On test", *_MEASURES], tested)]
    by_target = [
        [f"{name}, {system}: {target}", *(f"{own[key]:.3f}" for key in _TARGET_MEASURES.values())]
        for name, systems in steps["test"].items()
        for system, scores in systems.items()
        for target, own in scores.get("targets", {}).items()
    ]
    by_target += [
        [f"{name}, {system}: all targets right", f"{scores['all_targets_right']:.3f}", "", ""]
        for name, systems in steps["test"].items()
        for system, scores in systems.items()
        if "all_targets_right" in scores
    ]
    tables += [table(["By target", *_TARGET_MEASURES], by_target)] if by_target else []
    for step, heading in (("ablation", "Variant"), ("few", "Documents")):
        variants = dict.fromkeys(variant for own in steps[step].values() for variant in own)
        cells = [
            [variant, *(_cell(own.get(variant)) for own in steps[step].values())] for variant in variants
        ]
        tables.append(table([f"{heading}: micro-F1 (F1@5)", *steps[step]], cells))
    return "\n\n".join(tables)


def _cell(scores: Figures | None) -> str:
    return "" if scores is None else f"{scores['micro_f1']:.3f} ({scores['f1@5']:.3f})"


def variants_of(step: str, source: Path) -> dict[str, dict[str, Any]]:
    named, records = label_names_of(source) is not None, RECORD_SETS.get(source.name)
    if records and step != "test":
        return {}
    if step == "ablation":
        return _VARIANTS
    if step == "few":
        return {str(size): {"first": size, "dev": None} for size in _FEW if size or named}
    systems = {f"`{system}`": options for system, options in COMPARED_PRESETS.items()}
    for role, variant in _OPTIONAL_ROLES.items():
        if records and role in records.columns:
            systems[f"`accurate`, {variant}"] = {"without": role}
    if records and "time_column" in records.columns:
        systems |= _DATED_VARIANTS
    if (mentions := source / "train-mentions.tsv").is_file():
        systems["`accurate`, marked spans as names"] = {"label_names": mentions}
    return systems | ({"`accurate` without names": {"label_names": None}} if named else {})


def main() -> None:
    parser, steps = parser_for(__doc__, repeats=1, needs_data=True), ["test", "ablation", "few"]
    parser.add_argument("--sets", nargs="+", help="folders of the data folder [all]")
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    parser.add_argument("--without", nargs="+", default=[], choices=COMPARED_PRESETS, help="presets to skip")
    arguments = parser.parse_args()
    results = Results(arguments.work / "results" / "accuracy", render, keep=arguments.keep)
    for name in checked_sets(parser, arguments.data, arguments.sets, with_records=True):
        source = arguments.data / name
        work = (
            partial(measure_records, source)
            if name in RECORD_SETS
            else partial(measure, source, arguments.work)
        )
        for step in arguments.steps:
            for variant, options in variants_of(step, source).items():
                if variant.strip("`") not in arguments.without:
                    results.measure(f"{step}: {name}: {variant}", partial(work, **options))
    results.finish()


if __name__ == "__main__":
    main()
