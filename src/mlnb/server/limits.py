"""How much one request may ask for, and how much may wait. The manual states each of these."""

from dataclasses import dataclass

HEADER_BYTES = 64 << 10
BODY_BYTES = 4 << 20
# Or records.
TEXTS = 1000
# The different keys of a request's records, and the length of one.
COLUMNS = 1000
KEY_CHARACTERS = 1000
# Of top_k and max_labels.
LABELS = 1000
# Lower, because each label forced into a set costs EGIA another round.
MIN_LABELS = 20
# Of only and exclude.
LISTED_LABELS = 100_000
# Normalising a label's accents can take quadratic time.
LABEL_CHARACTERS = 1000
# Texts times the most labels that each could get.
ANSWERED_LABELS = 100_000
EXPLAINED_LABELS = 1000
EXPLAINED_CHARACTERS = 100_000
EXPLAINED_WORDS = 50
ID_CHARACTERS = 1000
LANGUAGE_CHARACTERS = 35
# Of a search for labels.
QUERY_CHARACTERS = 200
FOUND_LABELS = 100
# Of all the documents in a request to learn, and of its label_names.
LEARNT_LABELS = 10_000
FORGOTTEN_IDS = 10_000
LISTED_CHANGES = 1000
# Of --users.
USERS_FILE_CHARACTERS = 1_000_000
SHORTEST_TOKEN = 24
SIMILAR_RECORDS = 10

# Of a record in a review queue, as JSON. It must fit in a request to learn.
QUEUED_RECORD_BYTES = BODY_BYTES // 2

# Waiting requests to learn, and apart from them searches for labels.
QUEUED_CALLS = 1000


@dataclass(frozen=True)
class Capacity:
    """How much a server holds for all its clients together, and how long it waits for them."""

    queued_texts: int = 10_000
    queued_bytes: int = 128 << 20
    connections: int = 10_000
    # From the opening of a connection, or its last reply, to the end of a request's headers.
    header_seconds: float = 10
    body_seconds: float = 60
    # During which a client takes nothing of its reply.
    reply_seconds: float = 60
    shutdown_seconds: float = 20


@dataclass(frozen=True)
class CheckpointWaits:
    """How long corrections stay in the history alone. A checkpoint rewrites the file, so its size counts."""

    # Seconds, and seconds more for each megabyte of the model.
    after_forgetting: tuple[float, float] = 1.0, 0.1
    after_last_correction: tuple[float, float] = 60.0, 1.0
    seconds_after_failure: float = 60.0


@dataclass(frozen=True)
class QueueLimits:
    """How large a review queue's file may be, and how long a record is kept for someone who is silent."""

    records: int = 500_000
    # Of the records as JSON.
    bytes: int = 256 << 20
    hold_seconds: float = 30 * 60


DEFAULT_QUEUE_LIMITS = QueueLimits()
DEFAULT_CAPACITY = Capacity()
DEFAULT_WAITS = CheckpointWaits()
