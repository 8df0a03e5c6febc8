"""Records through the server: predicting, Annif's metadata, learning, and the history."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from server.serving import KERNEL_COUNTER, TICKET_COLUMNS, eventually, refusal, ticket_model, tickets
from server.teachers import changes_of, corrections_of, on_disk

import mlnb
from mlnb.server import limits

NEW = {"summary": "refund the router", "details": None, "reporter": 58, "sites": ["Oslo", "Lima"]}
BOTH = ["queue=network", "team=west"]
MISSING = "'reporter', which is missing: add it, even if empty; the columns are"
ANNIF = "/v1/projects/desk"


@pytest.fixture
def path(desk, tmp_path):
    desk.save(tmp_path / "desk.mlnb")
    return tmp_path / "desk.mlnb"


@pytest.fixture
def server(start, path):
    return start(path, learns=True)


def predicted(server, *records, **options):
    reply = server.post("/predict", json={"records": records, **options})
    assert reply.status_code == 200, reply.text
    return reply.json()["predictions"]


def learn(server, *documents, **body):
    reply = server.post("/learn", json={"documents": documents, **body})
    assert reply.status_code == 200, reply.text
    return reply.json()


def pinned(answer):
    return sorted(
        label for label, score in zip(answer["labels"], answer["scores"], strict=True) if score == 1
    )


def kept(path):
    return [each.to_json() for each in corrections_of(path)]


def assert_same(answers, predictions):
    assert [each["labels"] for each in answers] == [each.labels for each in predictions]
    assert [each["scores"] for each in answers] == [pytest.approx(each.scores, 1e-5) for each in predictions]


def test_a_record_gets_the_answer_of_a_frame_and_a_file(server, desk, tmp_path):
    # More than one call takes, and only the first has the column `sites`.
    records = [{"key": "7", **NEW}, *({**each, "description": "invoice"} for each in tickets(70))]
    records[1:] = [{name: each[name] for name in each if name != "sites"} for each in records[1:]]
    del records[2]["key"]
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, records)))
    answers = predicted(server, *records, top_k=3)
    assert [each.get("id") for each in answers[:3]] == ["7", "T0", None]
    for source in (pd.DataFrame(records), tmp_path / "new.jsonl"):
        assert_same(answers, desk.predict(source, top_k=3))
    as_typed = {"Summary": NEW["summary"], "details": "", "reporter": "58.0", "sites": '["Oslo", "Lima"]'}
    assert predicted(server, as_typed, top_k=3)[0]["scores"] == answers[0]["scores"]
    assert predicted(server) == []
    assert_same(
        server.post("/predict", json={"text": "cable"}).json()["predictions"], desk.predict(["cable"])
    )


def test_fields_decide_and_are_explained(server):
    north, south = predicted(server, NEW, NEW | {"reporter": 59, "details": "cable"}, explain=True)
    assert ("team=north" in north["labels"], "team=south" in south["labels"]) == (True, True)
    words = {
        why["label"]: {each["word"]: each["spans"] for each in why["words"]} for why in south["explanations"]
    }
    assert words["team=south"]["reporter = 59"] == []
    assert words["queue=network"]["cable"] == [[18, 23]]


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ({"records": [{"summary": "cable", "details": "", "sites": []}]}, MISSING),
        ({"records": [{}]}, "empty"),
        ({"records": [NEW], "text": "cable"}, "or else records"),
        ({"records": [NEW], "ids": ["1"]}, "a record holds its own"),
        ({"records": ["cable"]}, "records.0"),
        ({"records": [NEW] * 69 + [NEW | {"summary": {"lost": 1}}]}, "the records, row 70"),
        ({"records": [NEW] * (limits.TEXTS + 1)}, "at most 1000"),
        ({"records": [dict.fromkeys(map(str, range(limits.COLUMNS + 1)))]}, "1,000 different keys"),
        ({"records": [{"k" * (limits.KEY_CHARACTERS + 1): 1}]}, "1,000 characters"),
        ({"records": [NEW | {"sites": "a" * limits.EXPLAINED_CHARACTERS}], "explain": True}, "100,000 char"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_records_are_refused_with_their_cause(server, body, phrase):
    assert phrase in refusal(server.post("/predict", json=body), 422)


def test_requests_share_a_call_but_not_its_faults(start, path, held):
    server = start(path, answer=held)
    bad, lacking = NEW | {"summary": [["nested"]]}, {"summary": "cable", "details": ""}
    records = [NEW, NEW | {"reporter": 59}, bad, NEW | {"reporter": 60}, lacking]
    with ThreadPoolExecutor(len(records)) as pool:
        replies = []
        for record in records:
            replies.append(pool.submit(server.post, "/predict", json={"records": [record]}))
            eventually(lambda: held.calls and server.queued() == len(replies))
        held.release.set()
    assert list(map(len, held.calls[:2])) == [1, 3]
    assert "'reporter'" in refusal(replies.pop().result(), 422)
    assert "row 1:" in refusal(replies.pop(2).result(), 422)
    for reply, team in zip(replies, ["north", "south", "west"], strict=True):
        assert f"team={team}" in reply.result().json()["predictions"][0]["labels"]


def test_models_show_their_schema(server, client):
    assert server.get("/models").json()["models"][0]["schema"] == {
        "texts": ["summary", "details"],
        "fields": ["reporter", "sites"],
        "labels": [],
        "targets": ["queue", "team"],
        "single_valued": ["queue", "team"],
        "id": "key",
        "time": "opened",
        "weight": "votes",
        "group": "customer",
    }
    assert not any(client.get("/models").json()["models"][0]["schema"].values())
    described = server.get("/openapi.json").json()["components"]["schemas"]["ModelSummary"]
    assert list(described["properties"]) == list(server.get("/models").json()["models"][0])


def test_a_model_without_columns_takes_the_usual_ones(client, kitchen):
    (answer,) = predicted(client, {"id": 3, "title": "cod", "text": "fillet", "x": "dough"}, model="kitchen")
    assert answer["id"] == "3"
    assert_same([answer], kitchen.predict(["cod\nfillet"]))


def test_annifs_metadata_fills_the_trained_columns(server, path):
    def answer_of(results):
        return {"labels": [each["uri"] for each in results], "scores": [each["score"] for each in results]}

    metadata = {"Summary": "refund", "reporter": "59", "title": "outage"}
    record = {"summary": "refund", "details": "router", "reporter": 59, "sites": None}
    (expected,) = predicted(server, record, top_k=10)
    form = {"text": "router", **{f"metadata_{name}": value for name, value in metadata.items()}}
    assert answer_of(server.post(f"{ANNIF}/suggest", data=form).json()["results"]) == expected
    documents = [{"text": "router", "metadata": metadata}, {"text": "cable"}]
    full, bare = server.post(f"{ANNIF}/suggest-batch", json={"documents": documents}).json()
    assert answer_of(full["results"]) == expected
    assert bare["results"] == server.post(f"{ANNIF}/suggest", data={"text": "cable"}).json()["results"]

    taught = {**documents[0], "subjects": [{"uri": label} for label in BOTH]}
    assert server.post(f"{ANNIF}/learn", json=[taught]).status_code == 204
    assert pinned(predicted(server, record)[0]) == BOTH
    assert kept(path)[0]["fields"] == ["reporter=59"]


@pytest.mark.parametrize(
    "document",
    [
        {"record": NEW, "labels": BOTH},
        {"record": NEW | {"queue": "network", "team": "west"}},
        {"record": NEW | {"queue": "billing", "team": "west"}, "labels": ["queue=network"]},
    ],
)
def test_targets_are_taught_as_labels_or_as_columns(server, document):
    learn(server, document)
    same, other = predicted(server, NEW, NEW | {"reporter": 59})
    assert pinned(same) == BOTH
    assert "team=south" in other["labels"]


def test_a_correction_answers_for_its_own_id_however_that_is_sent(server):
    blank = {"details": None, "reporter": None, "sites": None}
    record = {"summary": "invoice", "key": 7, **blank}
    documents = [{"record": record, "labels": ["team=north"]}, {"text": "router", "labels": ["team=north"]}]
    assert (
        learn(server, *documents, {"record": record | {"team": "west", "queue": "network"}})["ids"][0] == "7"
    )
    answers = server.post("/predict", json={"texts": ["invoice"] * 2, "ids": ["7", "8"]}).json()[
        "predictions"
    ]
    assert answers == predicted(server, record, record | {"key": "8"})
    assert (pinned(answers[0]), "queue=billing" in answers[1]["labels"]) == (BOTH, True)


@pytest.mark.parametrize(
    ("document", "phrase"),
    [
        ({"record": {"summary": "cable", "details": ""}, "labels": BOTH}, "'reporter', 'sites', which are"),
        ({"record": NEW | {"queue": "network"}}, "a record with the column 'team'"),
        ({"record": NEW, "text": "cable", "labels": BOTH}, "either text or record"),
        ({"record": NEW | {"opened": "soon"}, "labels": BOTH}, "row 2"),
        ({"record": NEW | {"votes": -1}, "labels": BOTH}, "weight"),
        ({"record": NEW | {"key": "7" * 1001}, "labels": BOTH}, "documents.1.id"),
        ({"record": NEW | {"queue": "a" * 1001, "team": None}}, "documents.1.labels"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_bad_record_teaches_nothing(server, path, document, phrase):
    body = {"documents": [{"text": "cable", "labels": BOTH}, document]}
    assert phrase in refusal(server.post("/learn", json=body), 422)
    assert changes_of(path) == []


def test_the_history_keeps_a_record_whole(server, path, desk):
    record = NEW | {"opened": "2024-06-01", "votes": 2.5, "customer": "c9", "private": "zebrasecret"}
    twin = record | {"reporter": 59}
    learn(server, {"record": record, "labels": BOTH})
    learn(server, {"record": twin, "labels": ["queue=billing", "team=north"]})
    rest = {
        "fields": ["reporter=58", "sites=Oslo", "sites=Lima"],
        "time": 19875,
        "weight": 2.5,
        "group": "c9",
        "title": [0, len(NEW["summary"])],
    }
    expected = {"id": changes_of(path)[0].id, "text": NEW["summary"], "labels": BOTH, "exact": True, **rest}
    assert (entries := kept(path))[0] == expected

    asked = [record, twin, record | {"summary": "refund"}]
    rows = [record | {"queue": "network", "team": "west"}, twin | {"queue": "billing", "team": "north"}]
    updated = desk.update(rows[:1], replace=True).update(rows[1:], replace=True)
    for model in (updated, mlnb.load(path)):
        assert_same(predicted(server, *asked), model.predict(asked))
    server.registry.find_live(None).checkpoint()
    assert kept(path) == entries

    for columns in ({}, {"field_column": "reporter", "time_column": None}):
        ticket_model(**columns).save(path)
        retrained = mlnb.load(path).predict([record, twin])
        assert [(sorted(each.labels), each.scores) for each in retrained] == [
            (BOTH, [1, 1]),
            (["queue=billing", "team=north"], [1, 1]),
        ]


@pytest.mark.parametrize("kind", ["id", "no id", "stored", "inexact"])
def test_a_request_that_is_sent_again_with_its_revision_enters_nothing(server, kind):
    records, labels = [NEW | {"summary": f"jam {number}"} for number in range(3)], ["queue=new", "team=new"]
    documents = [
        {"id": None if kind == "no id" else f"T{number}", "labels": labels, "revision": 0}
        | {"record": None if kind == "stored" else records[number], "exact": kind != "inexact"}
        for number in range(2)
    ]
    first = learn(server, *documents, user="Zoe\u0308")
    (last,) = learn(server, {"record": records[2], "labels": labels})["changes"]
    again = learn(server, *documents, user="Zoe\u0308")
    assert again == first | {"added": 0, "replaced": 0, "new_labels": []}
    assert server.post("/predict", json={"records": records}).json()["revision"] == last
    assert server.get("/history").json()["changes"][0]["number"] == last
    assert server.post("/learn", json=again["undo"]).json()["changes"] == [last + 1, last + 2]


def test_undo_brings_a_record_back_with_its_time_and_weight(server, path):
    original = tickets()[5]
    before = predicted(server, original, top_k=5)
    record = {name: original[name] for name in ("key", *NEW)}
    weights = server.registry.find(None).state.index.label_weights
    # With other fields, the record comes back from its stored terms.
    for own in (record, record | {"reporter": 1}):
        undo = learn(server, {"record": own, "labels": BOTH})["undo"]
        assert pinned(predicted(server, own)[0]) == BOTH
        server.post("/learn", json=undo).raise_for_status()
        assert predicted(server, original, top_k=5)[0]["scores"] == pytest.approx(
            before[0]["scores"], abs=0.01
        )
        assert server.registry.find(None).state.index.label_weights == pytest.approx(weights)


def test_forgetting_a_record_erases_its_fields(server, path):
    learn(server, {"id": "gone", "record": NEW | {"sites": "Quuxville", "customer": "zx81"}, "labels": BOTH})
    learn(server, forget=["gone"])
    server.registry.find_live(None).checkpoint()
    assert not {word for word in (b"Quuxville", b"zx81") if word in on_disk(path.parent)}


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_a_slim_model_of_any_preset_takes_records(start, tmp_path, preset):
    model = mlnb.train(tickets(60), **TICKET_COLUMNS, preset=preset, threads=1)
    model.slim().save(tmp_path / "slim.mlnb")
    assert_same(predicted(start(tmp_path / "slim.mlnb"), NEW, explain=True), model.predict([NEW]))


def test_nested_columns_are_read_and_taught(start, tmp_path):
    def nested(row):
        return {"issue": {name: row[name] for name in ("summary", "reporter", "queue") if name in row}}

    columns = {
        "text_column": "issue.summary",
        "field_column": "issue.reporter",
        "label_column": "issue.queue",
    }
    model = mlnb.train(list(map(nested, tickets(60))), **columns, threads=1)
    model.save(tmp_path / "nested.mlnb")
    server = start(tmp_path / "nested.mlnb", learns=True)
    flat = {"issue.summary": NEW["summary"], "issue.reporter": "58"}
    assert_same(predicted(server, nested(NEW)) + predicted(server, flat), model.predict([nested(NEW)] * 2))
    lacking = {"records": [nested({"summary": "cable"})]}
    assert "'issue.reporter'" in refusal(server.post("/predict", json=lacking), 422)
    learn(server, {"record": nested(NEW | {"queue": "legal"})})
    assert pinned(predicted(server, flat)[0]) == ["legal"]


@pytest.mark.slow
def test_no_record_loads_a_kernel_after_the_warm_up(path):
    script = """if True:
        import json, sys
        from mlnb.corrections import Correction
        from mlnb.server.teaching import Teaching
        from mlnb.server.workers import Options, answer
        from mlnb.server.registry import Metrics, ModelRegistry

        registry = ModelRegistry(["desk.mlnb"], {}, Metrics(), learns=True)
        registry.warm_up()
        warm, live = loaded(), registry.find_live(None)
        for own in ("T1", None):
            for options in (Options(), Options(top_k=3, explain=True)):
                answer(live.served, options, json.loads(sys.argv[1]))
            document = Correction("cable", ["team=x"], own, True, ["sites=Oslo"], 19875, 2, "c1")
            live.teach(Teaching([document]))
        print(warm, loaded())
    """
    command = [sys.executable, "-c", KERNEL_COUNTER + script, json.dumps(tickets(5))]
    warm, used = subprocess.check_output(command, cwd=path.parent).split()
    assert warm == used


def test_a_correction_may_bring_a_path_in_any_spacing(start, tmp_path):
    path, stools = tmp_path / "shop.mlnb", "Home > Seats > Stools"
    mlnb.train(["oak bench", "steel spade"], [["Home > Seats"], ["Garden > Tools"]], label_path=">").save(
        path
    )
    server = start(path, learns=True)
    assert learn(server, {"text": "three legs", "labels": ["Home>Seats>Stools"]})["new_labels"] == [stools]
    answer = mlnb.load(path).predict(["three legs"], only=["Home"])[0]
    assert (answer.labels, answer.names) == ([stools], ["Stools"])


def test_a_model_of_fields_alone_answers_and_learns(start, tmp_path):
    records = [{"reporter": row % 3, "labels": [f"team {row % 3}"]} for row in range(60)]
    mlnb.train(records, field_column="reporter").save(tmp_path / "fields.mlnb")
    server = start(tmp_path / "fields.mlnb", learns=True)
    learn(server, {"id": "new", "record": {"reporter": 58}, "labels": ["legal"]})
    answers = predicted(server, {"reporter": 2}, {"reporter": 58})
    assert [answer["labels"] for answer in answers] == [["team 2"], ["legal"]]
