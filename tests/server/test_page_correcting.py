"""Correcting on the page, in a real Chromium and against a server that learns."""

import pytest
from playwright.sync_api import expect
from server.browsing import PHONE, Proxy, ask, hold, needs_chromium, press, visit, wait_for
from server.browsing import browser as browser
from server.browsing import page as page
from server.serving import BREAD, FISH, MARKUP, TEA, running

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


def labels_of(server, text, model="kitchen"):
    return set(
        server.post("/predict", json={"model": model, "text": text}).json()["predictions"][0]["labels"]
    )


def documents_of(server):
    return {model["name"]: model["documents"] for model in server.get("/models").json()["models"]}


def box(page, name):
    return page.get_by_role("checkbox", name=name)


def settled(page, message):
    """Waits for the outcome of a save or an undo, and for the answer after it."""
    expect(page.locator("#save-status")).to_contain_text(message)
    expect(page.locator("#stale")).to_be_empty()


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
    expect(page.locator("#search-status")).to_have_text("Found no labels.")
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
    assert labels_of(server, text) == {TEA, f"{FISH}/baking"}

    press(page, "Tab", "Tab", "Enter")
    settled(page, "Undone.")
    expect(kept).to_have_text(["Bread"])
    expect(page.locator("#save")).to_be_focused()
    left = server.get("/labels", params={"model": "kitchen", "q": "baking"}).json()["labels"]
    expect(page.locator("#save-status")).to_have_text(
        "Undone. The label “Baking” stays in the model." if left else "Undone."
    )


def test_several_saves_are_undone_in_turn(page, server):
    first, second, before = "yeast and flour crust", "steep oolong in the kettle", documents_of(server)
    visit(page, server)
    ask(page, first)
    box(page, "Bread").uncheck()
    page.get_by_role("button", name="Save: no label applies").click()
    settled(page, "Saved: no label applies.")
    assert labels_of(server, first) == set()
    box(page, "Fish").press("Space")
    press(page, "Control+s")
    settled(page, "Saved 1 label. It replaces 1 document")
    expect(box(page, "Fish")).to_be_focused()
    page.get_by_role("button", name="Next text").click()
    expect(page.locator("#text")).to_be_focused()
    expect(page.locator("#text")).to_be_empty()
    ask(page, second)
    press(page, "Control+s")
    settled(page, "Saved 1 label.")
    press(page, "Control+s")
    settled(page, "had this correction already")

    states = page.locator("#entries .state")
    for undone, labels in enumerate([{FISH}, set(), {BREAD}], 1):
        expect(page.locator("#undo")).to_have_text("Undo" if undone == 1 else f"Undo “{first}”")
        page.locator("#undo").click()
        expect(states).to_have_text(["undone"] * undone + ["saved"] * (3 - undone))
        assert labels_of(server, first) == labels
    expect(page.locator("#undo")).to_be_hidden()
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
    assert sent == [{"model": "kitchen", "documents": [{"text": text, "labels": [BREAD]}]}]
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


def lose_reply(page, has_arrived):
    def lose(route):
        if has_arrived:
            route.fetch()
        route.abort()

    page.route("**/learn", lose, times=1)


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
    expect(page.locator("#entries .state")).to_have_text(["maybe saved"])
    page.locator("#save").click()
    settled(page, "the earlier attempt had arrived" if has_arrived else f"Saved {count} labels, 1 new.")
    expect(page.locator("#entries .state")).to_have_text(["saved"])
    expect(page.locator("#undo")).to_be_visible(visible=not has_arrived)
    assert labels_of(server, text, "twin") >= {FISH, f"s:{has_arrived}"}
    assert documents_of(server)["twin"] == before + 1


def test_undo_after_a_lost_save_and_with_its_own_reply_lost(page, server):
    text = "a cup of leaves"
    visit(page, server, "?model=twin")
    ask(page, text)
    box(page, "Fish").check()
    lose_reply(page, has_arrived=True)
    page.locator("#save").click()
    settled(page, "may or may not have been saved")
    box(page, "Tee").uncheck()
    page.locator("#save").click()
    settled(page, "Undo goes back only to that")
    lose_reply(page, has_arrived=True)
    page.locator("#undo").click()
    settled(page, "may or may not have been undone")
    expect(page.locator("#entries .state")).to_have_text(["maybe undone", "saved"])
    page.locator("#undo").click()
    expect(page.locator("#entries .state")).to_have_text(["undone", "saved"])
    assert labels_of(server, text, "twin") == {TEA, FISH}


def test_a_save_that_the_browser_repeats_by_itself_offers_no_false_undo(page, server):
    saves = []

    def relay(request, reply, send):
        saves.extend([request] * request.startswith(b"POST /learn"))
        return saves == [request] or send(reply)

    with Proxy(server, relay) as proxy:
        visit(page, proxy, "?model=twin")
        ask(page, "simmer a leek")
        page.locator("#save").click()
        settled(page, "had this correction already")
    assert len(saves) == 2
    expect(page.locator("#undo")).to_be_hidden()


def test_a_refused_save_keeps_the_choices(page, server):
    visit(page, server)
    ask(page, "flour for the crust")
    box(page, "Fish").check()
    page.route("**/learn", lambda route: route.fulfill(status=507, json={"detail": "the disk is full"}))
    page.locator("#save").click()
    settled(page, "the disk is full. This attempt saved nothing.")
    expect(box(page, "Fish")).to_be_checked()
    expect(page.locator("#history")).to_be_hidden()


def test_a_slow_or_failed_search_adds_nothing_wrong(page, server):
    visit(page, server)
    ask(page, "unheard")
    search = page.locator("#search")
    search.fill("bread")
    expect(page.get_by_role("option", name="Bread", selected=True)).to_be_visible()
    held = hold(page, "**/labels?*")
    search.fill("fish")
    press(page, "Enter")
    wait_for(page, lambda: held)
    page.unroute("**/labels?*")
    page.route("**/labels?*", lambda route: route.abort(), times=1)
    search.fill("tee")
    expect(page.locator("#search-status")).to_contain_text("Press Enter to try again")
    expect(page.locator(".row, #matches li")).to_have_count(0)
    press(page, "Enter")
    page.get_by_role("option", name="Tee & Kräuter").click()
    expect(page.locator(".kept .name")).to_have_text(["Tee & Kräuter"])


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
