"""Where the time goes, on one thread: nanoseconds per input byte, per count and per posting."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.datasets import label_names_of, read_rows, unpack
from benchmarks.processes import Figures, timed
from benchmarks.runs import Results, checked_sets, parser_for
from benchmarks.tables import side_by_side
from mlnb.io.batches import batches
from mlnb.model import Model, train
from mlnb.naive_bayes.decoder import Decoder, plan_search, propose
from mlnb.naive_bayes.index import build_index
from mlnb.naive_bayes.search import ALL_ALLOWED, NO_BIAS, match, plan_walk, search_products, workspace
from mlnb.ranking.ranker import rank
from mlnb.ranking.sources.neighbours import Neighbours
from mlnb.strings import Strings
from mlnb.text.terms import terms_of
from mlnb.text.weighting import unit_vectors
from mlnb.training.blocks import block_of
from mlnb.training.counter import Counter

_PIECE_TEXTS = 200


class Clock:
    def __init__(self, repeats: int) -> None:
        self.figures: Figures = {}
        self._repeats = repeats

    def each(self, stage: str, unit: str, amount: int, work: Callable[..., Any], *lists: Any) -> list[Any]:
        """Map `work` over the lists, once for its results and then for the time."""
        results = list(map(work, *lists))
        seconds = timed(lambda: sum(1 for _ in map(work, *lists)), self._repeats)["seconds"]
        self.figures[f"{stage}, ns {unit}"] = seconds / amount * 1e9
        return results


def time_training(clock: Clock, model: Model, source: Path) -> None:
    state, size = model.state, source.stat().st_size

    def count(blocks: list[Any]) -> None:
        counter = Counter(state.settings, 1)
        for block in blocks:
            counter.add(block)
        counter.finish()

    def read(path: Path) -> list[Any]:
        return list(batches(path, purpose="train"))

    [documents] = clock.each("Reading", "an input byte", size, read, [source])
    tokenise = partial(block_of, settings=state.settings)
    blocks = clock.each("Tokenising", "an input byte", size, tokenise, documents)
    clock.each("Counting", "an input byte", size, count, [blocks])
    index = partial(build_index, settings=state.settings, hierarchy=state.labels.hierarchy, threads=1)
    clock.each("Indexing", "a count", state.sizes.counts, index, state.store.segments)


def time_prediction(clock: Clock, model: Model, texts: list[str]) -> None:
    state, settings = model.state, model.settings
    index, decoder = state.index, Decoder(state.index, settings)
    scorer, space = decoder.scorer, workspace(max(len(state.labels), state.sizes.documents))
    pieces = [Strings.of(texts[first : first + _PIECE_TEXTS]) for first in range(0, len(texts), _PIECE_TEXTS)]

    def per_text(stage: str, work: Callable[..., Any], *lists: Any) -> list[Any]:
        return clock.each(stage, "a text", len(texts), work, *lists)

    def per_posting(stage: str, walks: list[Any], work: Callable[..., Any], *lists: Any) -> list[Any]:
        total = sum(walk.total for walk in walks)
        clock.figures[f"{stage}, postings a text"] = total / len(texts)
        return clock.each(stage, "a posting", total, work, *lists)

    per_text("Predicting, in all", partial(model.predict, threads=1), [texts])
    terms = per_text("Tokenising", lambda piece: terms_of(piece, settings)[0], pieces)
    planned = per_text("Looking words up", lambda own: plan_search(own.bare(), index, scorer), terms)
    searches, walks = [search for search, _ in planned], [search.walk for search, _ in planned]
    listed = per_posting(
        "Searching labels", walks, lambda own: propose(own, scorer, ALL_ALLOWED, 0, space), searches
    )
    per_posting(
        "Collecting their postings", walks, lambda walk, hits: match(walk, *hits[:2], space), walks, listed
    )
    if state.ranker is None:
        shortlists = [decoder.shortlist(own, ALL_ALLOWED) for own in terms]
        per_text("EGIA", partial(decoder.decide, with_sets=True), shortlists)
        return
    (by_word,) = (each.by_word for each in state.sources.members if isinstance(each, Neighbours))
    vectors = [
        own._replace(weights=unit_vectors(*own[:2], counts, index.idf)) for (own, *_), counts in planned
    ]
    walks = [plan_walk(by_word, own, settings.neighbour_budget) for own in vectors]
    per_posting(
        "Searching documents",
        walks,
        lambda walk: search_products(walk, NO_BIAS, ALL_ALLOWED, settings.neighbours, space),
        walks,
    )
    found = [(state.sources.gather(decoder, own)[0], own.offsets) for own in terms]
    per_text("The ranker", lambda own: rank(state.ranker, *own, decoder.prior.log_frequencies), found)


def measure(source: Path, work: Path, preset: str, repeats: int) -> Figures:
    folder, clock = unpack(source, work), Clock(repeats)
    model = train(folder / "train.tsv", preset=preset, label_names=label_names_of(source), threads=1)
    time_training(clock, model, folder / "train.tsv")
    time_prediction(clock, model, read_rows(folder / "test.tsv")[0])
    return clock.figures


def main() -> None:
    parser = parser_for(__doc__, repeats=3, needs_data=True)
    parser.add_argument("--set", default="tib-sid", help="a folder of the data folder [tib-sid]")
    arguments = parser.parse_args()
    [name] = checked_sets(parser, arguments.data, [arguments.set])
    results = Results(arguments.work / "results" / f"stages-{name}", side_by_side, keep=arguments.keep)
    for preset in ("accurate", "fast"):
        work = partial(measure, arguments.data / name, arguments.work, preset, arguments.repeats)
        results.measure(preset, work)
    results.finish()


if __name__ == "__main__":
    main()
