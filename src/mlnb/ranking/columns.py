"""The evidence about a candidate label, a column each. None says which label it is.

A saved ranker's weights are in this order, so it is part of the model format.
"""

import itertools

_next = itertools.count().__next__

CONSTANT = _next()

# Naive Bayes.
LIKELIHOOD, LIKELIHOOD_GAP, LIKELIHOOD_RANK, BEST_LIKELIHOOD = _next(), _next(), _next(), _next()
COSINE, RELATIVE_COSINE, CENTROID_COVERED = _next(), _next(), _next()

# Single words: P(label | word) and P(word | label).
BEST_WORD, SECOND_WORD, ANY_WORD, WORD_VOTES, BEST_WEIGHTED_WORD = _next(), _next(), _next(), _next(), _next()
TYPICAL_WORD, TYPICAL_WORD_WEIGHT, MATCHED_WEIGHT, MATCHED_WORDS = _next(), _next(), _next(), _next()

# Similar training documents.
VOTES, VOTE_SHARE, RELATIVE_VOTES, VOTERS, SHARP_VOTES = _next(), _next(), _next(), _next(), _next()
NEAREST_VOTER, RELATIVE_NEAREST_VOTER, NEAREST, NEIGHBOUR_LABELS = _next(), _next(), _next(), _next()
VOTER_LABELS, COMPANY, SIBLING_VOTES = _next(), _next(), _next()

# The label's names.
NAME_WORDS, NAME_LETTERS, NAME_EARLINESS, WHOLE_NAME = _next(), _next(), _next(), _next()
NAME_LENGTH, NAME_RELIABILITY, NAME_INSIDE_ANOTHER = _next(), _next(), _next()

# Linear weights.
HAS_WEIGHTS, LINEAR_SCORE, LINEAR_GAP = _next(), _next(), _next()

# The label and the text.
FREQUENCY, RARITY, TEXT_LENGTH = _next(), _next(), _next()

COLUMN_COUNT = _next()
