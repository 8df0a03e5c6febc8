"""GET /history and GET /history/summary."""

import datetime
import os

import pytest
from server.serving import BREAD, FISH, TEA, refusal


@pytest.fixture
def path(kitchen, tmp_path):
    kitchen.save(tmp_path / "kitchen.mlnb")
    return tmp_path / "kitchen.mlnb"


def teach(client, user, id, labels, suggested=None, **body):
    document = {"id": id, "text": f"the text of {id}", "labels": labels, "suggested": suggested}
    return (
        client.post("/learn", json={"user": user, "documents": [document], **body}).raise_for_status().json()
    )


def numbers(client, **query):
    return [each["number"] for each in client.get("/history", params=query).json()["changes"]]


def test_changes_are_listed_newest_first_with_their_labels_described(start, path):
    client = start(path, learns=True)
    assert client.get("/history").json() == {"changes": [], "labels": {}}
    teach(client, "ada", "a", [BREAD], {BREAD: 0.75, TEA: 0.25})
    undo = teach(client, "bo", "a", ["Q7"], {}, label_names={"Q7": "Jam"})["undo"]
    client.post("/learn", json=undo).raise_for_status()

    reply = client.get("/history").json()
    times = [datetime.datetime.fromisoformat(each.pop("time")) for each in reply["changes"]]
    assert all(each.tzinfo and abs(each.timestamp() - os.path.getmtime(path)) < 600 for each in times)
    columns = (
        "number",
        "request",
        "user",
        "action",
        "id",
        "before",
        "after",
        "suggested",
        "reverts",
        "reverted_by",
    )
    rows = [
        (3, 3, "bo", "revert", "a", ["Q7"], [BREAD], None, 2, None),
        (2, 2, "bo", "correct", "a", [BREAD], ["Q7"], {}, None, 3),
        (1, 1, "ada", "correct", "a", None, [BREAD], {BREAD: 0.75, TEA: 0.25}, None, None),
    ]
    assert reply["changes"] == [dict(zip(columns, row, strict=True)) for row in rows]
    names = {"Q7": "Jam", BREAD: "Bread", TEA: "Tee & Kräuter"}
    assert reply["labels"] == {label: {"label": label, "name": name} for label, name in names.items()}


def test_changes_are_chosen_and_paged(start, path):
    client, today = start(path, learns=True), datetime.date.today()
    for user, id in ("ada", "a"), ("bo", "b"), ("ada", "c"), ("bo", "a"):
        teach(client, user, id, [FISH])
    assert numbers(client, user="ada") == [3, 1]
    assert numbers(client, id="a", user="", since="") == [4, 1]
    assert (numbers(client, limit=3), numbers(client, before=2)) == ([4, 3, 2], [1])
    assert numbers(client, since=today - datetime.timedelta(1), until=datetime.date.today()) == [4, 3, 2, 1]
    assert numbers(client, until=today - datetime.timedelta(1)) == []
    assert "ISO date" in refusal(client.get("/history", params={"since": "yesterday"}), 422)
    assert "limit" in refusal(client.get("/history", params={"limit": 1001}), 422)
    assert "no model" in refusal(client.get("/history/summary", params={"model": "other"}), 404)


def test_a_text_is_shown_only_on_request_and_never_once_it_is_erased(start, path):
    client = start(path, learns=True, shows_documents=True)
    teach(client, "ada", "secret", [FISH])
    assert client.get("/history").json()["changes"][0]["text"] == "the text of secret"
    client.post("/learn", json={"user": "bo", "forget": ["secret"]}).raise_for_status()
    reply = client.get("/history")
    assert [each["action"] for each in reply.json()["changes"]] == ["forget", "correct"]
    assert "secret" not in reply.text
    assert FISH not in reply.text


@pytest.mark.parametrize("route", ["/history", "/history/summary"])
def test_only_those_who_may_teach_read_the_history(start, path, tmp_path, route):
    assert "does not learn" in refusal(start(path).get(route), 403)
    (tmp_path / "users").write_text(f"{'a' * 40} ask Ada\n{'b' * 40} teach Bo\n")
    client = start(path, learns=True, users=str(tmp_path / "users"))
    replies = [client.get(route, headers={"Authorization": f"Bearer {letter * 40}"}) for letter in "abc"]
    assert [each.status_code for each in replies] == [403, 200, 401]


def test_the_summary_counts_neither_reverted_nor_erased_changes(start, path):
    client = start(path, learns=True)
    teach(client, "ada", "a", [BREAD, FISH], {BREAD: 0.9, TEA: 0.6})
    teach(client, "bo", "b", [BREAD], {BREAD: 0.8})
    client.post("/learn", json=teach(client, "bo", "c", [TEA], {FISH: 0.5})["undo"]).raise_for_status()
    teach(client, "cy", "d", [TEA], {TEA: 0.5})
    client.post("/learn", json={"forget": ["d"]}).raise_for_status()

    reply = client.get("/history/summary").json()
    rows = {by: [tuple(row.values()) for row in reply[by]] for by in ("all", "week", "user", "label")}
    assert list(reply["all"][0]) == ["key", "corrections", "suggested", "accepted", "added", "share"]
    assert rows["all"] == [("", 2, 3, 2, 1, 0.6667)]
    first = datetime.datetime.fromisoformat(client.get("/history").json()["changes"][-1]["time"])
    assert rows["week"][0][0] == "{}-W{:02}".format(*first.isocalendar())
    assert rows["user"] == [("ada", 1, 2, 1, 1, 0.5), ("bo", 1, 1, 1, 0, 1.0)]
    assert rows["label"] == [(BREAD, 2, 2, 2, 0, 1.0), (FISH, 1, 0, 0, 1, None), (TEA, 1, 1, 0, 0, 0.0)]
    assert reply["labels"][BREAD]["name"] == "Bread"
    assert client.get("/history/summary", params={"user": "bo"}).json()["all"][0]["share"] == 1


def test_an_earlier_corrections_labels_are_no_suggestions(start, path):
    client = start(path, learns=True)
    teach(client, "ada", "a", [FISH], {BREAD: 0.9})
    teach(client, "bo", "a", [FISH, TEA])
    assert client.get("/history").json()["changes"][0]["suggested"] == {FISH: 1}
    (row,) = client.get("/history/summary").json()["all"]
    assert (row["corrections"], row["suggested"], row["accepted"]) == (1, 1, 0)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("suggested", [{BREAD: 0.9}, None])
def test_a_save_that_its_user_repeats_or_amends_counts_once(start, path, exact, suggested):
    client = start(path, learns=True)

    def counts_after(labels, user="ada", text="knead the dough"):
        document = {"id": "a", "text": text, "labels": labels, "suggested": suggested, "exact": exact}
        reply = client.post("/learn", json={"user": user, "documents": [document]}).json()
        return counts(), reply

    def counts():
        (row,) = client.get("/history/summary").json()["all"]
        return row["corrections"], row["suggested"], row["accepted"], row["added"]

    assert [counts_after([BREAD, TEA])[0] for _ in range(2)] == [(1, 1, 1, 1)] * 2
    amended, reply = counts_after([FISH])
    assert amended == (1, 1, 0, 1)
    client.post("/learn", json=reply["undo"]).raise_for_status()
    assert counts() == (1, 1, 1, 1)
    assert counts_after([BREAD], text="yeast and flour")[0] == (2, 2, 2, 1)
