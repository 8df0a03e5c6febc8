"""The sources of evidence, one a file, and the registry that lists them."""

from pkgutil import resolve_name

from mlnb.ranking.source import Source

# A new model has these, in this order. They are given by name, so that importing one does not import all.
REGISTRY = [
    "mlnb.ranking.sources.naive_bayes:NaiveBayes",
    "mlnb.ranking.sources.neighbours:Neighbours",
    "mlnb.ranking.sources.hierarchy:Siblings",
    "mlnb.ranking.sources.names:Names",
    "mlnb.ranking.sources.phrases:Phrases",
    "mlnb.ranking.sources.key_phrases:KeyPhrases",
    "mlnb.ranking.sources.linear:Linear",
    "mlnb.ranking.sources.embeddings:Embeddings",
    "mlnb.ranking.sources.full_linear:FullLinear",
    "mlnb.ranking.sources.fields:Fields",
    "mlnb.ranking.sources.spelling:Spelling",
    "mlnb.ranking.sources.priors:Coverage",
    "mlnb.ranking.sources.priors:Priors",
]


def current_sources() -> list[type[Source]]:
    return list(map(resolve_name, REGISTRY))
