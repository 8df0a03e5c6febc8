"""The paper's equations and Tab. 1, slowly and plainly, for the kernels to be compared with.

A document is a list of words. Nothing here comes from mlnb but the values of the settings.
"""

import itertools
import math
from collections import Counter, defaultdict
from statistics import fmean


class Reference:
    def __init__(self, texts, label_sets, settings):
        self.settings = settings
        self.documents, self.frequencies = 0, Counter()
        self.sets = Counter(map(frozenset, label_sets))
        self.sizes = Counter(len(set(labels)) for labels in label_sets)
        self.label_counts = Counter(label for labels in label_sets for label in set(labels))
        self.labels = sorted(self.label_counts)
        self.counts = defaultdict(float)
        for text, labels in zip(texts, label_sets, strict=True):
            self._count(text.split(), set(labels))
            if settings.prune_period and self.documents % settings.prune_period == 0:
                self._prune(settings.prune_discount)
        self._prune(1.0)
        self._estimate()

    def idf(self, word):
        smoothing = self.settings.idf_smoothing
        return math.log((self.documents + 2 * smoothing) / (self.frequencies[word] + smoothing))

    def _term_weights(self, words):
        """Without IDF. The first factor of Eq. 8, or what stands in for it."""
        settings, counts = self.settings, defaultdict(float)
        for place, word in enumerate(words):
            counts[word] += settings.lead_weight if place < settings.lead_words else 1
        length = sum(counts.values())
        saturation = settings.bm25_k1 * (
            1 - settings.bm25_b + settings.bm25_b * length / settings.bm25_length
        )
        formula = {
            "online_tfidf": lambda count: math.log(count / length + 1),
            "log": lambda count: math.log(1 + count),
            "bm25": lambda count: count * (settings.bm25_k1 + 1) / (count + saturation),
            "none": lambda count: count,
        }[settings.weighting]
        return {word: formula(count) for word, count in counts.items()}

    @property
    def _idf_comes_last(self):
        return self.settings.weighting in ("log", "bm25")

    def _count(self, words, labels):
        self.documents += 1
        self.frequencies.update(set(words))
        for word, weight in self._term_weights(words).items():
            if self.settings.weighting == "online_tfidf":
                weight *= self.idf(word)
            elif self._idf_comes_last:
                weight /= len(set(words)) ** self.settings.length_power
            for label in labels:
                self.counts[word, label] += weight / len(labels)

    def weighted_counts(self):
        return {
            (word, label): count * (self.idf(word) if self._idf_comes_last else 1)
            for (word, label), count in self.counts.items()
        }

    def _prune(self, discount):
        kept = [pair for pair, count in self.counts.items() if count >= self.settings.prune_threshold]
        kept.sort(key=self.weighted_counts().get, reverse=True)
        kept = kept[: self.settings.max_counts or None]
        self.counts = defaultdict(float, {pair: self.counts[pair] * discount for pair in kept})

    def _estimate(self):
        weighted, mass = self.weighted_counts(), defaultdict(float)
        for (_, label), count in weighted.items():
            mass[label] += count
        added = self.settings.mass_smoothing * sum(mass.values()) / self.documents
        self.own, self.background = {}, defaultdict(float)
        for (word, label), count in weighted.items():
            self.own[word, label] = count / (mass[label] + added)
            self.background[word] += count / mass[label] / len(mass)

    def query(self, text):
        """Eq. 8 with the final document frequencies, for the words seen in training."""
        weights = {
            word: weight * (1 if self.settings.weighting == "none" else self.idf(word))
            for word, weight in self._term_weights(text.split()).items()
            if word in self.frequencies
        }
        divisor = sum(weights.values()) ** self.settings.query_power if self._idf_comes_last else 1
        return {word: weight / divisor for word, weight in weights.items()}

    def smoothing(self, word):
        """a5 p^s + a6 U of Eq. 7."""
        rest, share = 1 - self.settings.label_weight, self.settings.background_share
        return rest * share * self.background[word] + rest * (1 - share) / len(self.frequencies)

    def word_probability(self, word, label):
        """Eq. 7."""
        return self.settings.label_weight * self.own.get((word, label), 0) + self.smoothing(word)

    def log_prior(self, labels):
        """Eq. 6, its exponent, and the two terms that `fast` adds."""
        settings = self.settings
        a2 = settings.size_prior
        a3 = (1 - a2) * settings.uniform_prior
        prior = (
            (1 - a2 - a3) * self.sets[frozenset(labels)] / self.documents
            + a2 * self.sizes[len(labels)] / self.documents
            + a3 / len(self.labels)
        )
        return (
            settings.prior_exponent * math.log(prior)
            + settings.frequency_weight * fmean(math.log(self.label_counts[label]) for label in labels)
            + settings.label_bonus * math.log(len(labels))
        )

    def score(self, query, labels):
        """The logarithm of Eq. 5."""
        return self.log_prior(labels) + sum(
            weight * math.log(fmean([self.word_probability(word, label) for label in sorted(labels)]))
            for word, weight in query.items()
        )

    def word_gains(self, query, label):
        """What each word adds to a label's score, over a label that has no count for it."""
        return {
            word: weight * math.log(self.word_probability(word, label) / self.smoothing(word))
            for word, weight in query.items()
            if (word, label) in self.own
        }

    def ordered_list(self, query):
        """Lines 2-4."""
        settings = self.settings
        matched = {
            label: [weight for word, weight in query.items() if (word, label) in self.own]
            for label in self.labels
        }
        listed = [label for label in self.labels if matched[label] or (query and not settings.reverse_index)]
        if settings.order == "score":
            listed.sort(key=lambda label: -self.score(query, {label}))
        elif settings.order == "matched_weight":
            listed.sort(key=lambda label: -sum(matched[label]))
        return listed[: settings.shortlist or None]

    def probabilities(self, query):
        """A softmax of the listed labels' scores."""
        scores = {label: self.score(query, {label}) for label in self.ordered_list(query)}
        odds = {label: math.exp(score - max(scores.values())) for label, score in scores.items()}
        return {label: each / sum(odds.values()) for label, each in odds.items()}

    def egia(self, query):
        """Tab. 1. Returns the chosen labels, and those that were dropped or rejected on the way."""
        settings = self.settings
        least = settings.min_matched_weight * sum(query.values())
        waiting = [
            label
            for label in self.ordered_list(query)
            if sum(weight for word, weight in query.items() if (word, label) in self.own) >= least
        ]
        chosen, rejected, current = set(), set(), -math.inf
        while True:
            too_few = len(chosen) < max(settings.min_labels, 1)
            if settings.removal and len(chosen) > max(settings.min_labels, 1):
                score, label = max((self.score(query, chosen - {label}), label) for label in chosen)
                if score > current:
                    chosen, rejected, current = chosen - {label}, rejected | {label}, score
                    continue
            if len(chosen) == settings.max_labels:
                return chosen, rejected
            scores = {}
            for label in (label for label in waiting if label not in chosen | rejected):
                scores[label] = self.score(query, chosen | {label})
                if (
                    settings.rejection
                    and not too_few
                    and scores[label] <= current - settings.rejection_margin
                ):
                    rejected.add(label)
                floor = max(scores.values()) - settings.iteration_threshold
                if settings.iteration_pruning and fmean(scores.values()) < floor:
                    break
            if not scores or (not too_few and max(scores.values()) <= current):
                return chosen, rejected
            chosen.add(max(scores, key=scores.get))
            current = max(scores.values())

    def best_set(self, query):
        """Of all non-empty sets of labels."""
        sizes = range(1, len(self.labels) + 1)
        sets = itertools.chain.from_iterable(itertools.combinations(self.labels, size) for size in sizes)
        return set(max(sets, key=lambda labels: self.score(query, labels)))
