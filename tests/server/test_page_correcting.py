"""Correcting on the page, in a real Chromium and against a server that learns."""

import pytest
from playwright.sync_api import expect
from server.browsing import (
    PHONE,
    Proxy,
    ask,
    box,
    changes_of,
    hold,
    labels_of,
    lose_reply,
    needs_chromium,
    press,
    release,
    settled,
    visit,
    wait_for,
)
from server.browsing import browser as browser
from server.browsing import new_tab as new_tab
from server.browsing import page as page
from server.serving import BREAD, FISH, MARKUP, TEA, running, running_here
from vocabularies import LABELS, TEXTS, TURTLE, K

import mlnb

pytestmark = [needs_chromium, pytest.mark.slow]


@pytest.fixture(scope="module")
def server(kitchen, tmp_path_factory):
    """Serves one model as `kitchen` and `twin`. Each test has texts of its own."""
    folder = tmp_path_factory.mktemp("learning")
    paths = folder / "kitchen.mlnb", folder / "twin.mlnb"
    for path in paths:
        kitchen.save(path)
    with running(*paths, "--learn") as client:
        yield client


def documents_of(server):
    return {model["name"]: model["documents"] for model in server.get("/models").json()["models"]}


def test_correcting_and_undoing_by_keyboard_alone(page, server):
    text, kept = "knead the dough for a loaf", page.locator(".kept .name")
    visit(page, server)
    page.keyboard.insert_text(text)
    press(page, "Control+Enter")
    expect(kept).to_have_text(["Bread"])
    press(page, "Tab", "Tab", "Tab", "Space")
    expect(page.locator(".rejected .name")).to_have_text(["Bread"])

    press(page, "Tab")
    search = page.get_by_role("combobox", name="Add a label")
    expect(search).to_be_focused()
    page.keyboard.type("krauter")
    match = page.get_by_role("option", selected=True, name="Tee & Kräuter")
    expect(search).to_have_attribute("aria-activedescendant", match.get_attribute("id"))
    press(page, "Enter")
    expect(search).to_have_attribute("aria-expanded", "false")
    page.keyboard.type("Baking")
    expect(page.locator("#search-status")).to_have_text("No label matches.")
    press(page, "Enter")
    expect(page.locator("#making")).to_be_hidden()
    press(page, "ArrowDown", "Enter", "Tab")
    page.keyboard.type(FISH)
    press(page, "Enter")
    expect(page.locator("#search-status")).to_contain_text("already, as “Fish”")
    page.keyboard.type("/baking")
    press(page, "Enter")
    expect(search).to_be_focused()

    press(page, "Tab", "Enter")
    settled(page, "Saved 2 labels, 1 new.")
    expect(page.get_by_role("button", name="Save 2 labels")).to_be_focused()
    expect(page.locator(".kept .score")).to_have_text(["1.00", "1.00"])
    assert set(kept.all_inner_texts()) == {"Tee & Kräuter", "Baking"}
    assert labels_of(server, text, "kitchen") == {TEA, f"{FISH}/baking"}

    press(page, "Tab", "Tab", "Enter")
    settled(page, "Undone.")
    expect(kept).to_have_text(["Bread"])
    expect(page.locator("#save")).to_be_focused()
    ask(page, "baking a loaf")
    expect(page.locator("#labels")).not_to_contain_text("baking", ignore_case=True)


def test_saves_are_undone_one_at_a_time_and_after_a_reload(page, server):
    first, second, before = "yeast and flour crust", "steep oolong in the kettle", documents_of(server)
    visit(page, server)
    ask(page, first)
    box(page, "Bread").uncheck()
    page.get_by_role("button", name="Save: no label applies").click()
    settled(page, "Saved: no label applies.")
    assert labels_of(server, first, "kitchen") == set()
    expect(page.locator("#status")).to_have_text("Found no labels.")
    box(page, "Fish").press("Space")
    expect(page.locator("#status")).to_be_empty()
    press(page, "Control+s")
    settled(page, "Saved 1 label. It replaces 1 document")
    expect(box(page, "Fish")).to_be_focused()
    page.get_by_role("button", name="Next text").click()
    expect(page.locator("#text")).to_be_focused()
    expect(page.locator("#text")).to_be_empty()
    ask(page, second)
    press(page, "Control+s")
    settled(page, "Saved 1 label.")
    with page.expect_response("**/learn"):
        press(page, "Control+s")
    settled(page, "Saved 1 label.")
    assert changes_of(server, model="kitchen")[0]["before"] is None

    page.locator("#undo").dblclick(delay=200)
    settled(page, "Undone.")
    expect(page.locator("#undo")).to_be_hidden()
    assert documents_of(server)["kitchen"] == before["kitchen"] + 1
    page.reload()
    for labels in [{FISH}, set()]:
        assert labels_of(server, first, "kitchen") == labels
        page.get_by_role("button", name="Undo: ").first.dblclick(delay=200)
        wait_for(page, lambda labels=labels: labels_of(server, first, "kitchen") != labels)
        expect(page.locator("#entries .made").first).to_contain_text(
            f"undid no. {changes_of(server, model='kitchen')[0]['reverts']}"
        )
    assert labels_of(server, first, "kitchen") == {BREAD}
    assert documents_of(server) == before


def test_unsaved_choices_stay_with_their_text_and_model(page, server):
    text, sent = "salmon and trout fillet", []
    page.on("request", lambda request: request.url.endswith("/learn") and sent.append(request.post_data_json))
    visit(page, server)
    ask(page, text)
    box(page, "Bread").check()
    page.locator("#text").fill("ladle the broth")
    expect(page.locator("#save")).to_be_disabled()
    press(page, "Control+s")
    ask(page, "ladle the broth")
    expect(page.locator(".kept .name")).to_have_text([MARKUP])
    ask(page, text)
    page.get_by_label("Model").select_option("twin")
    expect(page.locator("#stale")).to_be_empty()
    expect(page.locator(".kept .name")).to_have_text(["Fish"])

    with page.expect_event("dialog") as leaving:
        page.evaluate("setTimeout(() => location.reload())")
    assert leaving.value.type == "beforeunload"
    leaving.value.dismiss()
    page.get_by_role("button", name="1 correction not saved").click()
    press(page, "Enter")
    expect(page.locator(".kept .name")).to_have_text(["Fish", "Bread"])
    page.get_by_label("Threshold").fill("1")
    expect(page.locator(".kept .name")).to_have_text(["Bread"])
    page.locator("#save").click()
    settled(page, "Saved 1 label.")
    assert [(body["model"], each["text"], each["labels"]) for body in sent for each in body["documents"]] == [
        ("kitchen", text, [BREAD])
    ]
    page.locator("#undo").click()
    settled(page, "Undone.")


def test_ticks_made_while_a_save_is_under_way_are_kept(page, server):
    visit(page, server, "?model=twin")
    ask(page, "cod in brine")
    box(page, "Bread").check()
    held = hold(page, "**/learn")
    press(page, "Control+s", "Control+s")
    box(page, "Bread").uncheck()
    wait_for(page, lambda: held)
    held[0].continue_()
    expect(page.locator(".rejected .name")).to_have_text(["Bread"])
    expect(page.locator("#save-status")).to_have_text("Not saved yet.")
    page.get_by_role("button", name="Discard changes").click()
    expect(box(page, "Bread")).to_be_checked()
    assert len(held) == 1


@pytest.mark.parametrize("has_arrived", [False, True])
def test_a_save_whose_reply_was_lost_is_repeated(page, server, has_arrived):
    text, before = f"scales of a trout {has_arrived}", documents_of(server)["twin"]
    visit(page, server, "?model=twin")
    ask(page, text)
    page.locator("#search").fill(f"Scaling {has_arrived}")
    page.get_by_role("option", name="Make a new label").click()
    page.get_by_label("Identifier").fill(f"s:{has_arrived}")
    page.get_by_role("button", name="Add the new label").click()
    expect(page.locator(".kept .change").last).to_have_text("new")
    count = page.locator(".kept").count()
    lose_reply(page, has_arrived)
    page.locator("#save").click()
    settled(page, "may or may not have been saved")
    page.locator("#save").click()
    settled(page, f"Saved {count} labels")
    assert labels_of(server, text, "twin") >= {FISH, f"s:{has_arrived}"}
    assert documents_of(server)["twin"] == before + 1
    page.locator("#undo").click()
    settled(page, "Undone.")
    assert documents_of(server)["twin"] == before


def test_other_labels_after_a_lost_save_and_an_undo_with_its_own_reply_lost(page, server):
    text = "a cup of leaves"
    visit(page, server, "?model=twin")
    ask(page, text)
    box(page, "Fish").check()
    lose_reply(page)
    page.locator("#save").click()
    settled(page, "may or may not have been saved")
    box(page, "Tee").uncheck()
    page.locator("#save").click()
    settled(page, "Saved 1 label.")
    lose_reply(page)
    page.locator("#undo").click()
    settled(page, "may or may not have been undone")
    page.locator("#undo").click()
    settled(page, "Undone.")
    assert labels_of(server, text, "twin") == {TEA, FISH}


def test_a_save_and_an_undo_that_the_browser_repeats_by_itself_count_once(page, server):
    sent, before = [], documents_of(server)

    def relay(request, reply, send):
        if not request.startswith(b"POST /learn"):
            return send(reply)
        sent.append(request)
        return sent.count(request) == 1 or send(reply)

    with Proxy(server, relay) as proxy:
        visit(page, proxy, "?model=twin")
        ask(page, "simmer a leek")
        page.locator("#save").click()
        settled(page, "Saved 1 label.")
        page.locator("#undo").click()
        settled(page, "Undone.")
    assert len(sent) == 4
    assert documents_of(server) == before


def test_a_refused_save_keeps_the_choices(page, server):
    visit(page, server)
    ask(page, "flour for the crust")
    box(page, "Fish").check()
    page.route("**/learn", lambda route: route.fulfill(status=507, json={"detail": "the disk is full"}))
    page.locator("#save").click()
    settled(page, "the disk is full. This attempt saved nothing.")
    expect(box(page, "Fish")).to_be_checked()
    expect(page.locator("#undo")).to_be_hidden()


def test_a_slow_or_failed_search_adds_nothing_wrong(page, server):
    visit(page, server)
    ask(page, "unheard")
    search = page.locator("#search")
    search.fill("bread")
    expect(page.get_by_role("option", name="Bread", selected=True)).to_be_visible()
    page.route("**/labels?*q=*", lambda route: route.abort(), times=1)
    search.fill("tee")
    press(page, "Enter")
    expect(page.locator("#search-status")).to_contain_text("Press Enter to try again")
    expect(page.locator(".row, #matches li")).to_have_count(0)
    press(page, "Enter")
    expect(page.locator(".kept .name")).to_have_text(["Tee & Kräuter"])


def test_keys_typed_ahead_of_a_slow_server_all_count(page, server):
    text = "typed ahead"
    visit(page, server)
    ask(page, text)
    searches, saves = hold(page, "**/labels?*q=*"), hold(page, "**/learn")
    page.locator("#search").focus()
    page.keyboard.type("fish\nbread\n")
    press(page, "Control+s")
    wait_for(page, lambda: len(searches) >= 2)
    release(page, "**/labels?*q=*", searches)
    wait_for(page, lambda: saves)
    assert set(saves[0].request.post_data_json["documents"][0]["labels"]) == {FISH, BREAD}

    page.keyboard.type("Typing")
    page.get_by_role("option", name="Make a new label").click()
    press(page, "Control+s")
    expect(box(page, "Typing")).to_be_checked()
    release(page, "**/learn", saves)
    settled(page, "Saved 3 labels, 1 new.")
    assert labels_of(server, text, "kitchen") == {FISH, BREAD, "Typing"}

    page.locator("#search").focus()
    searches = hold(page, "**/labels?*q=*")
    page.keyboard.type("fihs\n")
    press(page, "Control+s")
    wait_for(page, lambda: searches)
    release(page, "**/labels?*q=*", searches)
    settled(page, "Not saved, because a label could not be added.")
    expect(page.locator("#search")).to_have_value("fihs")


@pytest.mark.parametrize("is_closed", [False, True])
def test_a_vocabulary_gives_notations_broader_terms_and_languages(page, tmp_path, is_closed):
    diet = 'k:diet a skos:Concept ; skos:prefLabel "diet-and-health"@en ; skos:notation "64" .'
    (tmp_path / "k.ttl").write_text(TURTLE + diet, encoding="utf-8")
    options = {"vocabulary": tmp_path / "k.ttl", "closed_vocabulary": is_closed, "language": "en"}
    mlnb.train(TEXTS, LABELS, **options).save(tmp_path / "k.mlnb")
    search, kept = page.locator("#search"), page.locator(".kept")
    with running_here(tmp_path / "k.mlnb", learns=True) as server:
        visit(page, server)
        ask(page, "rye dough")
        expect(kept.locator(".notation, .name, .broader")).to_have_text(["64.1", "bread", "under food"])
        for typed in "64", "diet and health":
            search.fill(typed)
            press(page, "Enter")
            expect(kept.locator(".name")).to_have_text(["bread", "diet-and-health"])
            box(page, "diet").uncheck()
        search.fill("Fish")
        press(page, "Enter")
        search.fill("soup")
        expect(page.locator("#search-status")).to_have_text("No label matches.")
        expect(page.locator("#matches li")).to_have_count(0 if is_closed else 1)
        if not is_closed:
            page.locator("#matches li").click()
            page.locator("#new-name").fill("Tea")
            press(page, "Enter")
            expect(page.locator("#search-status")).to_contain_text("the model's label for “Tea”")
            expect(page.locator(".row", has=box(page, "tea")).locator(".change")).to_have_text("added")
            box(page, "tea").uncheck()
        page.get_by_label("Language of the names").select_option("fi")
        expect(kept.locator(".name, .broader")).to_have_text(["leipä", "under ruoka", "kala", "under ruoka"])
        page.locator("#save").click()
        settled(page, "Saved 2 labels.")
        assert labels_of(server, "rye dough") == {K + "bread", K + "fish"}
        page.reload()
        expect(page.locator("#entries .given")).to_have_text(["64.1 leipä · 64.2 kala"])


def test_correcting_fits_a_phone_and_markup_stays_text(page, server):
    page.set_viewport_size(PHONE)
    visit(page, server, "?model=twin")
    ask(page, f"{MARKUP} {'w' * 300} knead")
    expect(page.locator("#save")).to_be_in_viewport(ratio=1)
    page.locator("#search").fill(f"{MARKUP}!")
    making = page.get_by_role("option", name=f"Make a new label “{MARKUP}!”")
    expect(making).to_be_in_viewport(ratio=1)
    making.click()
    page.get_by_role("button", name="Add the new label").click()
    expect(page.locator(".kept .name").last).to_have_text(f"{MARKUP}!")
    page.locator("#save").click()
    settled(page, "1 new")
    ask(page, "knead")
    expect(page.locator("#entries")).to_contain_text(f"{MARKUP}!")
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_a_long_name_breaks_after_its_punctuation(page, server):
    name = "orchard.pruning_shears.SharpeningStones"
    server.post("/learn", json={"model": "twin", "documents": [{"text": "whetstone", "labels": [name]}]})
    page.set_viewport_size(PHONE)
    visit(page, server, "?model=twin")
    ask(page, "whetstone")
    shown = page.locator(".kept .name")
    expect(shown).to_have_text(name)
    lines_of_parts = """name => [...name.childNodes].filter(part => part.length).map(part => {
        const range = new Range();
        range.selectNode(part);
        return range.getClientRects().length;
    })"""
    assert shown.evaluate(lines_of_parts) == [1, 1, 1, 1]
