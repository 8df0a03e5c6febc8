"""Training, updating and merging, from a caller's arguments to a model's parts."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mlnb.counting.blocks import Labelled
from mlnb.counting.budget import LEAST_HONOURED, Budget
from mlnb.counting.counts import Counts, add_counts, inverse_of
from mlnb.errors import DataError, ModelError, UsageError
from mlnb.formats.batching import batches
from mlnb.formats.opening.urls import is_url, redacted
from mlnb.index.hierarchy import Hierarchy
from mlnb.index.postings import Renumbered
from mlnb.model.predictor import label_collection
from mlnb.runtime.files import FilePath
from mlnb.runtime.reporting import log
from mlnb.settings import Settings, changed, choose_settings, of_stage
from mlnb.text.words import check_language
from mlnb.training.assembly import assemble
from mlnb.training.parts import Parts, Recipe
from mlnb.training.tally import Tally, count_documents, read_dev

# Models that differ in these counting settings still have counts that mean the same.
_FREE_TO_DIFFER = {
    "preset",
    "prune_period",
    "prune_threshold",
    "prune_discount",
    "max_counts",
    "max_memory",
    "snippets",
    "seed",
}


def _names(label_names: Any) -> dict[str, list[str]]:
    if label_names is None:
        return {}
    from mlnb.formats.readers.label_files import read_label_names

    names = read_label_names(label_names)
    if not names and isinstance(label_names, str | os.PathLike):
        log.warning(f"{redacted(os.fspath(label_names))}: gives no label a name")
    # Labels are numbered as they come, so their order would show in the model's bytes.
    return dict(sorted(names.items()))


def recipe_of(
    preset: str | None, label_names: Any, hierarchy: Any, config: FilePath | None, values: Mapping[str, Any]
) -> Recipe:
    from mlnb.formats.readers.label_files import read_hierarchy

    if not isinstance(config, str | os.PathLike | None):
        raise UsageError(f"config is the path of a TOML file, not {type(config).__name__}")
    if config is not None and is_url(os.fspath(config)):
        raise UsageError(f"{redacted(os.fspath(config))}: config is the path of a TOML file, not a URL")
    settings, pinned = choose_settings(
        preset, config, {name: value for name, value in values.items() if value is not None}
    )
    if settings.max_memory < LEAST_HONOURED:
        log.info(f"a max_memory below {LEAST_HONOURED >> 20}M is exceeded: the libraries take most of that")
    if settings.stem:
        check_language(settings.stem)
    return Recipe(
        settings,
        pinned,
        _names(label_names),
        Hierarchy.of(() if hierarchy is None else read_hierarchy(hierarchy)),
    )


def dev_of(dev: Any, settings: Settings, threads: int, is_text: bool | None = None) -> Labelled | None:
    return None if dev is None else read_dev(batches(dev, purpose="evaluate"), settings, threads, is_text)


def _usable(dev: Labelled | None, counts: Counts) -> Labelled | None:
    """Labels that the model lacks make its every answer look wrong, and would spoil what is fitted."""
    if dev is None:
        return None
    strangers = set(dev.labels).difference(counts.labels)
    unknown = [label for label in dev.labels if label in strangers]
    share = len(unknown) / len(dev.labels)
    if share > 0.5:
        effect = "they are not used" if share == 1 else "the fit may be poor"
        log.warning(
            f"{share:.0%} of the development documents' labels, such as {unknown[0]!r}, are unknown from"
            f" training, so {effect}: check their labels, columns and label separator"
        )
    return None if share == 1 else dev


def train_parts(documents: Any, labels: Any, recipe: Recipe, dev: Any, threads: int) -> Parts:
    # The small file first: its faults should not wait for the large one.
    development = dev_of(dev, recipe.settings, threads)
    stream = batches(documents, labels, purpose="train", threads=threads)
    return finish_training(
        count_documents(stream, recipe.settings, threads, recipe.names), recipe, development, threads
    )


def finish_training(tally: Tally, recipe: Recipe, dev: Labelled | None, threads: int) -> Parts:
    tally.report()
    if dev is not None and (dev.terms.folded is not None) != tally.is_text:
        raise DataError(
            "of the training and the development documents, one is text and the other numbered features"
        )
    dev = _usable(dev, tally.counts)
    parts = assemble(tally.counts, recipe, bool(tally.is_text), threads, tally.sample, dev)
    _report(parts, recipe)
    return parts


def _report(parts: Parts, recipe: Recipe) -> None:
    if not parts.sizes.counts:
        cause = "pruning left no counts" if parts.sizes.pruned_counts else "no document has any word"
        log.warning(f"{cause}, so Naive Bayes has learnt nothing")
    words = 0 if parts.counts is None else len(parts.counts.words)
    if words > Budget.of(parts.settings).most_words and parts.settings.max_memory >= LEAST_HONOURED:
        log.warning(
            f"max_memory may have been exceeded: it has no room for {words:,} distinct words, which are never"
            " pruned" + "; word_pairs=false gives fewer" * (parts.is_text and parts.settings.word_pairs)
        )
    if parts.document_ids is not None and len(parts.document_ids) < parts.sizes.documents:
        log.info(
            f"max_memory allowed a sample of {len(parts.document_ids):,}"
            f" of the {parts.sizes.documents:,} documents as neighbours"
        )
    if recipe.names:
        used = (label for label, count in zip(parts.labels, parts.index.label_counts, strict=True) if count)
        if not any(label in recipe.names for label in used):
            log.warning(
                f"no label in use has a name; the names are for labels such as {next(iter(recipe.names))!r}"
            )
    if len(recipe.hierarchy.parents) and {*recipe.hierarchy.parents, *recipe.hierarchy.children}.isdisjoint(
        parts.labels
    ):
        log.warning(f"no label is in the hierarchy, whose nodes are such as {recipe.hierarchy.children[0]!r}")


def _counts_of(parts: Parts, action: str) -> Counts:
    if parts.counts is None:
        raise ModelError(
            f"a slim model cannot be {action}: it has no counts. Use the model that it was made from"
        )
    return parts.counts


def _in_use(counts: Counts) -> Iterable[str]:
    return itertools.compress(counts.labels, counts.label_sets.label_counts(len(counts.labels)))


def update_parts(
    parts: Parts,
    documents: Any,
    labels: Any,
    dev: Any,
    label_names: Any,
    drop_labels: Iterable[Any],
    threads: int,
    check_files: Callable[[], None],
) -> Parts:
    """`check_files` raises if the file that `parts` map was overwritten while the documents were read."""
    counts, recipe, new_names = _counts_of(parts, "updated"), parts.recipe(), _names(label_names)
    retired, settings = set(label_collection("drop_labels", drop_labels)), parts.settings
    if unknown := retired and sorted(retired - set(parts.labels)):
        raise UsageError(f"cannot drop the label {unknown[0]!r}: the model does not have it")
    if documents is None and labels is not None:
        raise UsageError("labels were given without documents")
    development = dev_of(dev, settings, threads, parts.is_text)
    stream = () if documents is None else batches(documents, labels, purpose="train", threads=threads)
    # What was fitted stays. A ranker that never was gets its chance with the new documents.
    unfitted = parts.ranker is not None and not parts.ranker.documents and not retired
    tally = count_documents(
        stream,
        settings if unfitted else changed(settings, {"held_out": 0}),
        threads,
        new_names.keys() - retired,
        parts.is_text,
    )
    if documents is not None:
        tally.report()
    check_files()
    counts = add_counts(counts, tally.counts, settings, threads, retired)
    if not len(counts.labels):
        raise UsageError("a model must keep at least one label")
    if parts.ranker is None and (
        unlearnt := sorted(set(new_names).difference(retired, parts.labels, _in_use(tally.counts)))
    ):
        log.warning(
            f"{len(unlearnt):,} of the named labels, such as {unlearnt[0]!r}, are new and have no document;"
            " only the accurate preset predicts a label from its name alone"
        )
    names = {label: own for label, own in recipe.names.items() if label not in retired} | new_names
    sample, development = tally.sample if unfitted else None, _usable(development, counts)
    recipe, earlier = recipe._replace(names=names), _kept_postings(parts, counts)
    return assemble(counts, recipe, parts.is_text, threads, sample, development, parts.ranker, earlier)


def _kept_postings(parts: Parts, updated: Counts) -> Renumbered | None:
    """The postings of the stored documents, unless the memory budget has pushed some of those out."""
    before, now = parts.counts and parts.counts.examples, updated.examples
    if not (parts.sources and before and now and np.array_equal(now.lots[: len(before.lots)], before.lots)):
        return None
    # In a sound model every indexed word is a counted one, and so not beyond the last.
    places = np.searchsorted(updated.words, parts.index.vocabulary.keys)
    if places.max(initial=-1) == len(updated.words):
        return None
    return Renumbered(parts.sources.neighbours.by_word, inverse_of(places, len(updated.words)))


def merge_parts(models: Sequence[Parts], dev: Any, threads: int, check_files: Callable[[], None]) -> Parts:
    """`check_files` raises if a file that `models` map was overwritten while `dev` was read."""
    if not models:
        raise UsageError("there is no model to merge")
    largest = max(models, key=lambda parts: parts.sizes.documents)
    settings, names = largest.settings, dict[str, Sequence[str]]()
    for parts in models:
        _check_mergeable(largest, parts)
        names = dict(parts.recipe().names) | names
    development = dev_of(dev, settings, threads, largest.is_text)
    check_files()
    each = [_counts_of(parts, "merged") for parts in models]
    counts = functools.reduce(lambda first, second: add_counts(first, second, settings, threads), each)
    hierarchy = Hierarchy.of(edge for parts in models for edge in parts.hierarchy.edges())
    recipe = Recipe(settings, largest.pinned, names | dict(largest.recipe().names), hierarchy)
    return assemble(
        counts, recipe, largest.is_text, threads, None, _usable(development, counts), largest.ranker
    )


def _check_mergeable(first: Parts, second: Parts) -> None:
    if first.is_text != second.is_text:
        raise ModelError("cannot merge a model of text with one of numbered features")
    own, other = (of_stage(parts.settings, "text", "count") for parts in (first, second))
    if differing := [name for name in own if own[name] != other[name] and name not in _FREE_TO_DIFFER]:
        differences = ", ".join(f"{name} ({own[name]!r} and {other[name]!r})" for name in differing)
        raise ModelError(f"cannot merge models that differ in {differences}")
