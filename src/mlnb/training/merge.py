"""New parts from a model's old ones: after its counts have changed, or with those of other models added."""

import dataclasses
import functools
import re
from collections.abc import Sequence

import numpy as np

from mlnb.arrays import Ids
from mlnb.errors import ModelError
from mlnb.labels import NO_NAMES
from mlnb.naive_bayes.counts import Counts, inverse_of, word_weights
from mlnb.naive_bayes.examples import Identities, text_keys_of
from mlnb.naive_bayes.hierarchy import Hierarchy
from mlnb.naive_bayes.index import document_mass_of
from mlnb.naive_bayes.table import column_sums
from mlnb.records import Features
from mlnb.settings import changed, of_stage
from mlnb.state import ModelState, TrainingConfiguration
from mlnb.text.encoder import same_encoder
from mlnb.text.terms import Terms
from mlnb.training.negatives import abstaining
from mlnb.training.rare_bigrams import hide_rare_bigrams
from mlnb.training.sums import add_counts

# With the text settings, these decide what a count means, and whether documents are stored.
_MUST_AGREE = ("weighting", "length_power", "idf_smoothing", "bm25_k1", "bm25_b", "bm25_length", "ranker")


# Row numbers start near 1. A model whose least numeric id is past this was given those ids.
_LATEST_FIRST_ROW = 9


def counts_of(parts: ModelState, action: str) -> Counts:
    """The counts, in which the stored documents have identities, though an older file lacks them."""
    if (counts := parts.counts) is None:
        raise ModelError(
            f"a slim model cannot be {action}: it has no counts. Use the model that it was made from"
        )
    if (examples := counts.examples) is None or examples.identities is not None:
        return counts
    terms = Terms(examples.offsets, counts.words[examples.words], examples.counts, None)
    content = examples.snippets if parts.is_text else Features(*terms.bare())
    # Such a file does not say whether an id was given, or is a row's number.
    numbers = [int(each) if re.fullmatch("[1-9][0-9]{0,11}", each) else 0 for each in examples.ids]
    are_rows = min(filter(None, numbers), default=1) <= _LATEST_FIRST_ROW
    has_id = np.array([not (number and are_rows) for number in numbers], np.bool_)
    identities = Identities.of(examples.ids, has_id, text_keys_of(terms, content))
    return dataclasses.replace(counts, examples=examples._replace(identities=identities))


def ready_for_updates(parts: ModelState) -> ModelState:
    """The parts with all that an older file lacks."""
    counts, index = counts_of(parts, "updated"), parts.index
    if counts is parts.counts and index.document_mass:
        return parts
    weights = word_weights(hide_rare_bigrams(counts).frequencies, counts.documents, parts.settings)
    mass = document_mass_of(column_sums(counts.table, weights, len(counts.labels)), counts.documents)
    return dataclasses.replace(parts, counts=counts, index=index._replace(document_mass=mass))


def old_word_ids(parts: ModelState, updated: Counts) -> Ids | None:
    """Each updated word's id in the model, or -1. None if the memory budget pushed stored documents out."""
    before, now = parts.counts and parts.counts.examples, updated.examples
    if not (before and now and np.array_equal(now.hashes[: len(before.hashes)], before.hashes)):
        return None
    # In a sound model every indexed word is a counted one, and so not beyond the last.
    places = np.searchsorted(updated.words, parts.index.vocabulary.keys)
    return None if places.max(initial=-1) == len(updated.words) else inverse_of(places, len(updated.words))


def check_mergeable(first: ModelState, second: ModelState) -> None:
    if first.is_text != second.is_text:
        raise ModelError("cannot merge a model of text with one of numbered features")
    pairs = {
        name: (getattr(first.settings, name), getattr(second.settings, name))
        for name in (*of_stage(first.settings, "text"), *_MUST_AGREE)
    }
    own_encoder, other_encoder = first.encoder_fingerprint, second.encoder_fingerprint
    if own_encoder != other_encoder and not same_encoder(own_encoder or "", other_encoder or ""):
        names = " and ".join(parts.settings.encoder or "none" for parts in (first, second))
        raise ModelError(f"cannot merge models with different encoders ({names})")
    if own_encoder:
        pairs["encoder_tokens"] = first.settings.encoder_tokens, second.settings.encoder_tokens
    if differences := [
        f"{name} ({own!r} and {other!r})" for name, (own, other) in pairs.items() if own != other
    ]:
        raise ModelError(f"cannot merge models that differ in {', '.join(differences)}")


def merged(
    models: Sequence[ModelState], largest: ModelState, threads: int
) -> tuple[Counts, TrainingConfiguration]:
    """All the models' counts, names and hierarchies. The largest one's settings and names prevail."""
    settings, names = largest.settings, NO_NAMES
    for parts in (largest, *models):
        names = parts.configuration().names | names
    each = [counts_of(parts, "merged") for parts in models]
    counts = functools.reduce(lambda first, second: add_counts(first, second, settings, threads), each)
    hierarchy = Hierarchy.of(edge for parts in models for edge in parts.hierarchy.edges())
    scheme = next((parts.scheme for parts in (largest, *models) if parts.scheme is not None), None)
    dropped = frozenset[str]().union(*(parts.dropped for parts in models))
    columns = next(filter(None, (parts.text_columns for parts in (largest, *models))), ())
    configuration = TrainingConfiguration(
        settings, largest.pinned, names, hierarchy, scheme, dropped, columns
    )
    if settings.unlabelled == "auto" and any(parts.settings.unlabelled == "negative" for parts in models):
        configuration = configuration._replace(settings=changed(settings, {"unlabelled": "negative"}))
    abstains = any(each.settings.unlabelled == "negative" and not each.settings.min_labels for each in models)
    return counts, abstaining(
        configuration
    ) if abstains and configuration.settings.unlabelled == "negative" else configuration
