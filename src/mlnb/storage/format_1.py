"""The adapter for format 1: it gives such a file the form of format 2. No value here may ever change.

Format 1 had one fixed list of features, and kept the sources' parameters in the code.
"""

from typing import Any

from mlnb.arrays import Array

# The value of a setting that a file lacks. A new setting adds the one under which models behave as before.
FROZEN_SETTINGS = {
    "preset": "accurate",
    "stem": "",
    "word_pairs": True,
    "pair_words": 16,
    "lead_words": 12,
    "lead_weight": 4.0,
    "weighting": "log",
    "length_power": 0.7,
    "idf_smoothing": 0.5,
    "bm25_k1": 1.2,
    "bm25_b": 0.3,
    "bm25_length": 100.0,
    "prune_period": 0,
    "prune_threshold": 0.0,
    "prune_discount": 1.0,
    "max_counts": 0,
    "max_memory": 4 << 30,
    "snippets": 200,
    "seed": 0,
    "unlabelled": "skip",
    "encoder": "",
    "encoder_tokens": 128,
    "ranker": True,
    "full_linear": False,
    "neighbour_candidates": 20,
    "mass_smoothing": 20.0,
    "parent_smoothing": 0.0,
    "max_postings": 400,
    "max_neighbour_postings": 600,
    "language": "",
    "head_labels": 256,
    "calibrate": True,
    "held_out": 8000,
    "metric": "micro_f1",
    "label_weight": 0.15,
    "background_share": 0.1,
    "query_power": 0.76,
    "size_prior": 1e-05,
    "uniform_prior": 1e-06,
    "prior_exponent": 0.05,
    "frequency_weight": 0.0,
    "label_bonus": 0.0,
    "posting_budget": 3200,
    "neighbour_budget": 2000,
    "shortlist": 20,
    "neighbours": 25,
    "reverse_index": True,
    "order": "score",
    "min_matched_weight": 0.0,
    "iteration_pruning": False,
    "iteration_threshold": 1.0,
    "rejection": True,
    "rejection_margin": 0.0,
    "removal": True,
    "caching": True,
    "precision": 0.0,
    "threshold": 0.0,
    "min_labels": 1,
    "max_labels": 100,
}
# In format 2, these followed from a preset's name.
_FROZEN_BY_PRESET = {"best": {"full_linear": True, "neighbour_candidates": 40}}

# Each source's features, in the order of the network's inputs, and its parameters.
_SOURCES = {
    "naive_bayes": (
        "likelihood relative_likelihood likelihood_rank best_likelihood cosine relative_cosine"
        " centroid_covered best_word second_word any_word word_votes best_weighted_word typical_word"
        " typical_word_weight matched_weight matched_words",
        {},
    ),
    "neighbours": (
        "votes vote_share relative_votes voters sharp_votes nearest_voter relative_nearest_voter"
        " nearest_neighbour labels_per_neighbour voter_specificity co_occurrence",
        {"candidates": 20, "copy_trust": 0.35},
    ),
    "hierarchy": ("sibling_votes", {}),
    "names": (
        "name_words name_letters name_earliness whole_name name_length name_reliability name_inside_another",
        {"candidates": 10},
    ),
    "linear": ("has_weights linear_score linear_gap", {"candidates": 10, "start": -1.0, "bias_value": 0.3}),
    "priors": ("label_frequency label_rarity text_length", {}),
}

# How the names of arrays start, then and now.
_RENAMED = {
    "neighbours.": "sources.neighbours.",
    "names.": "sources.names.",
    "head.": "sources.linear.",
    "labels.parents": "sources.hierarchy.parents",
    "documents.lots": "documents.hashes",
}


def with_frozen_settings(values: dict[str, Any]) -> dict[str, Any]:
    """A file's settings, with the values of those that it lacks."""
    return FROZEN_SETTINGS | _FROZEN_BY_PRESET.get(str(values.get("preset")), {}) | values


def upgraded(arrays: dict[str, Array], metadata: dict[str, Any]) -> tuple[dict[str, Array], dict[str, Any]]:
    """The file's contents under format 2's names. No array is copied or changed."""
    sources = [
        {"name": name, "version": 1, "features": features.split(), "parameters": parameters}
        for name, (features, parameters) in _SOURCES.items()
    ]
    added = {"sources": sources if "ranker" in metadata else [], "stemmer": "", "extensions": {}}
    return {_renamed(name): array for name, array in arrays.items()}, metadata | added


def _renamed(name: str) -> str:
    for old, new in _RENAMED.items():
        if name.startswith(old):
            return new + name.removeprefix(old)
    return name
