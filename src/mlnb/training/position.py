"""Choosing what a word's place is worth: which words form a text's lead, and how far word pairs go.

These are text settings, so they are chosen before anything is counted, on a sample. Models of a sample would
be too noisy to show a gain of half a point. Instead the words themselves are compared: those of a lead with
the rest, and late pairs with their own words. Where there is no clear gain, place does not matter.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mlnb.io.batches import peek
from mlnb.records import Documents
from mlnb.reporting import log
from mlnb.settings import Settings, changed, has_lead, position_of
from mlnb.state import TrainingConfiguration
from mlnb.strings import Strings
from mlnb.text.keys import KeyTable
from mlnb.text.terms import pair_keys_of
from mlnb.training.position_evidence import SampledWords, WordEvidence, WordPostings, gain_of_late_pairs
from mlnb.training.position_sample import SampledTexts, sample_texts, sampled_and_kept
from mlnb.training.sampling import Reservoir

# The leads to try. Each is compared with what follows it among so many words.
_LEADS, _COMPARED_WORDS = (12, 24, 48), 160
# How many times as telling as the others a lead's words must be. Where texts open with a title they are 1.5
# to 1.8 times, and where a lead gains nothing at most 1.3 times.
_LEAD_RATIO = 1.35
# A title column is the lead unless it is clearly below this.
_TITLE_RATIO = 1.2
# A lead must beat the rest by so many standard errors, and a longer one by so many times a shorter one's.
_STANDARD_ERRORS, _LONGER_LEAD = 3.0, 1.25
# The share of texts that must have a title and more besides.
_LEAST_WITH_TITLES = 0.1

# Pairs go so many words past a lead. From whole texts they still stop, at the first limit if that will do.
_PAST_THE_LEAD, _WHOLE = 4, (200, 10_000)
# All pairs cost little while a text adds no more than so many new ones to the sample.
_FEW_NEW_PAIRS = 40
# The share of the labels' entropy that late pairs must explain, beyond their words, to pay for themselves.
_PAIR_GAIN = 0.07

_NO_TEXTS = Documents.unlabelled(Strings.blank(0))


def is_position_open(configuration: TrainingConfiguration) -> bool:
    """Whether anything is left to choose."""
    return _is_lead_open(configuration) or _are_pairs_open(configuration)


def _is_lead_open(configuration: TrainingConfiguration) -> bool:
    """Whoever says where the lead is wants it to count, and so gets the default weight."""
    settings, is_placed = configuration.settings, "lead_words" in configuration.pinned
    return bool(position_of(settings)) and not (is_placed or settings.title_lead or settings.lead_weight == 1)


def _are_pairs_open(configuration: TrainingConfiguration) -> bool:
    settings = configuration.settings
    return bool(position_of(settings)) and settings.word_pairs and "pair_words" not in configuration.pinned


@contextlib.contextmanager
def position_chosen(
    batches: Iterable[Documents], configuration: TrainingConfiguration
) -> Iterator[tuple[Iterable[Documents], TrainingConfiguration]]:
    """The same batches, which may come from a pipe, and the configuration to count them under."""
    first, batches = peek(batches)
    if not is_position_open(configuration) or not (first is None or isinstance(first.content, Strings)):
        yield batches, configuration
        return
    with sampled_and_kept(batches, configuration.settings) as (sample, kept):
        yield kept, with_position(configuration, sample or sample_texts([_NO_TEXTS], configuration.settings))


def with_position_pinned(
    configuration: TrainingConfiguration, batches: Iterable[Documents]
) -> TrainingConfiguration:
    """The choice that training would make on these batches, for several models of parts of them to share."""
    if is_position_open(configuration) and (sample := sample_texts(batches, configuration.settings)):
        configuration = with_position(configuration, sample)
    return configuration._replace(pinned=configuration.pinned.union(position_of(configuration.settings)))


def with_position(
    configuration: TrainingConfiguration, sample: Reservoir[SampledTexts]
) -> TrainingConfiguration:
    """The configuration with the position that suits these texts, but for what was given."""
    pinned, words = configuration.pinned, SampledWords.of(sample.finish().distinct(), configuration.settings)
    if _is_lead_open(configuration):
        lead = _lead(words, "title_lead" not in pinned, "lead_weight" in pinned)
        configuration = _with_unpinned(configuration, lead)
    if _are_pairs_open(configuration):
        configuration = _with_unpinned(
            configuration, {"pair_words": _pair_words(words, configuration.settings)}
        )
    log.info(f"position: {position_in_words(configuration.settings)}")
    return configuration


def position_in_words(settings: Settings) -> str:
    lead, paired = (f"the first {count:,} words" for count in (settings.lead_words, settings.pair_words))
    if settings.title_lead:
        lead = "a title's words" + f", or {lead} of a bare text," * (settings.lead_words > 0)
        paired = f"{settings.pair_words:,} words at the title"
    told = f"{lead} count {settings.lead_weight:g} times" if has_lead(settings) else "all words count alike"
    return told + f"; pairs come from {paired}" * settings.word_pairs


def _with_unpinned(configuration: TrainingConfiguration, values: dict[str, Any]) -> TrainingConfiguration:
    free = {name: value for name, value in values.items() if name not in configuration.pinned}
    return configuration._replace(settings=changed(configuration.settings, free))


def _lead(words: SampledWords, may_be_title: bool, is_weight_given: bool) -> dict[str, Any]:
    """The settings for any title, and for the opening that is most clearly worth its weight, if one is."""
    words = words.where((words.places < _COMPARED_WORDS) | words.are_in_title())
    postings, is_title = WordPostings.of(words.rows, words.keys), words.are_in_title()
    evidence, texts = WordEvidence.of(postings, words.labels), words.labels.rows
    places, best, least = words.places[postings.firsts], 0, _STANDARD_ERRORS
    for length in _LEADS:
        is_lead = places < length
        if evidence.margin(is_lead, _LEAD_RATIO) > 0 and (margin := evidence.margin(is_lead, 1)) > least:
            best, least = length, _LONGER_LEAD * margin
    with_both = np.count_nonzero(np.bincount(words.rows, is_title) * np.bincount(words.rows, ~is_title))
    if may_be_title and with_both > _LEAST_WITH_TITLES * texts:
        in_title = np.bincount(postings.entries, is_title) > 0
        if is_weight_given or evidence.margin(in_title, _TITLE_RATIO) > -_STANDARD_ERRORS:
            return {"title_lead": True, "lead_words": best}
    return {"lead_words": best} if best else {"lead_weight": 1}


def _pair_words(words: SampledWords, settings: Settings) -> int:
    """Whole texts if they have few pairs and no opening that counts more, or if their later pairs pay."""
    limit, lengths = settings.pair_words, np.bincount(words.rows, minlength=1)
    if has_opening := has_lead(settings) and not settings.title_lead:
        limit = min(max(limit, settings.lead_words + _PAST_THE_LEAD), _WHOLE[1])
    whole = max(limit, _WHOLE[bool(np.quantile(lengths, 0.99) > _WHOLE[0])])
    starts = np.flatnonzero(words.places[1:])
    pairs, firsts = KeyTable().enter(pair_keys_of(words.keys)[starts])
    if not has_opening and len(firsts) <= _FEW_NEW_PAIRS * words.labels.rows:
        return whole
    places = words.places[starts]
    if settings.title_lead:
        places = places - words.titles[:, 0].clip(0)[words.rows[starts]]
    is_late = (places < 0) | (places >= limit - 1)
    return whole if gain_of_late_pairs(words, starts, pairs, is_late) >= _PAIR_GAIN else limit
