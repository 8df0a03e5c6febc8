"""What a server gives out of its training documents."""

import random
import re
import shutil

import pytest
from ranking.notes import notes_model
from server.serving import refusal

import mlnb

COMMON = [f"common{number}" for number in range(400)]


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A model of 1,000 records, each with a secret in its text, its id and its field."""
    draw, path = random.Random(1), tmp_path_factory.mktemp("private") / "private.mlnb"
    rows = [
        {
            "title": f"Title secret{number}i",
            "body": f"{' '.join(draw.sample(COMMON[number % 40 :: 40], 4))} secret{number}t",
            "owner": f"secret{number % 20}f",
            "labels": [f"topic{number % 40}"],
        }
        for number in range(1000)
    ]
    mlnb.train(rows, id_column="title", text_column="body", field_column="owner", threads=1).save(path)
    return path


def secrets_in(replies):
    return set(re.findall(r"secret\d+[itf]", " ".join(each.text for each in replies)))


def explained(server, bodies):
    records = [{"body": body, "owner": None} for body in bodies]
    return server.post("/predict", json={"records": records, "explain": True, "top_k": 5}).raise_for_status()


@pytest.mark.slow
@pytest.mark.parametrize("shows_documents", [False, True])
def test_asking_for_common_words_gives_the_texts_only_if_they_are_shown(start, private, shows_documents):
    server, draw = start(private, shows_documents=shows_documents), random.Random(2)
    queries = [" ".join(draw.sample(COMMON[number % 40 :: 40], 3)) for number in range(1000)]
    replies = [explained(server, queries[first::25]) for first in range(25)]
    texts = {each for each in secrets_in(replies) if each.endswith("t")}
    assert len(texts) > 950 if shows_documents else not secrets_in(replies)
    assert replies[0].json()["predictions"][0]["explanations"][0]["words"]


def test_a_misspelt_word_is_explained_as_it_was_typed(start, private):
    reply = explained(start(private), ["secrte123t", "sekret123t common3"])
    assert reply.json()["predictions"][1]["labels"][0] == "topic3"
    assert not secrets_in([reply])


def test_no_other_route_gives_a_text_or_a_field(start, private, tmp_path):
    server = start(shutil.copy(private, tmp_path), learns=True)
    own = {
        "id": "Title secret3i",
        "record": {"body": "common3 common43", "owner": None},
        "labels": ["topic4"],
    }
    replies = [server.post("/similar", json=own), server.post("/learn", json={"documents": [own]})]
    assert replies[0].json()["records"]
    replies += [
        server.post("/learn", json=replies[1].json()["undo"]),
        server.post("/learn", json={"documents": [{"id": "Title secret5i", "labels": ["topic4"]}]}),
    ]
    assert [each.status_code for each in replies] == [200] * 4
    for document in (
        {**own, "revision": 0, "labels": []},
        {"id": "Title secret7i", "text": "", "labels": []},
    ):
        replies.append(server.post("/learn", json={"documents": [document]}))
    assert refusal(replies[-2], 409)
    assert refusal(replies[-1], 422)
    paths = server.get("/openapi.json").json()["paths"]
    replies += [server.get(path.replace("{project_id}", "private")) for path in paths if "get" in paths[path]]
    replies.append(server.get("/labels", params={"q": "secret"}))
    # Whoever may teach names records by their ids.
    assert not [each for each in secrets_in(replies) if not each.endswith("i")]


def test_a_caller_without_a_token_learns_not_even_a_models_name(guarded):
    replies = [
        guarded.get(path, headers={"Authorization": ""})
        for path in ("/", "/docs", "/openapi.json", "/healthz")
    ]
    assert [(each.status_code, "kitchen" in each.text) for each in replies] == [(200, False)] * 4


def test_a_key_phrase_is_shown_only_as_far_as_the_text_has_it(start, tmp_path):
    notes_model().save(tmp_path / "notes.mlnb")
    server = start(tmp_path / "notes.mlnb")
    reply = server.post("/predict", json={"text": "Renal failures, a heart", "explain": True, "top_k": 4})
    found = [each for why in reply.json()["predictions"][0]["explanations"] for each in why["key_phrases"]]
    assert [(each["phrase"], each["spans"]) for each in found] == [("Renal failures", [[0, 14]])]
    others = [server.get(path).raise_for_status() for path in ("/models", "/labels?label=k2")]
    assert not re.search("murmur|renal failure", " ".join(each.text for each in (reply, *others)))
