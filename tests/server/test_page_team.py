"""Several people at the page, in a real Chromium: names, conflicts, the history and similar records."""

import pytest
from playwright.sync_api import expect
from server.browsing import ask, box, changes_of, labels_of, needs_chromium, press, settled, sign_in, visit
from server.browsing import browser as browser
from server.browsing import new_tab as new_tab
from server.browsing import page as page
from server.serving import BREAD, FISH, MARKUP, TEA

import mlnb

pytestmark = [needs_chromium, pytest.mark.slow]
TEXT = "knead the dough"


@pytest.fixture
def path(kitchen, tmp_path):
    kitchen.save(tmp_path / "kitchen.mlnb")
    return tmp_path / "kitchen.mlnb"


def teach(server, user, text, labels):
    body = {"user": user, "documents": [{"text": text, "labels": labels}]}
    server.post("/learn", json=body).raise_for_status()


def test_a_save_asks_for_a_name_once_and_records_what_was_suggested(new_tab, start, path):
    server, page = start(path, learns=True), new_tab(user=None)
    (shown,) = server.post("/predict", json={"text": TEXT}).json()["predictions"]
    visit(page, server)
    ask(page, TEXT)
    box(page, "Fish").check()
    # The model's answer changes, but not the one on show.
    teach(server, "Bo", f"{TEXT} well", [TEA])
    press(page, "Control+s")
    expect(page.get_by_label("Your name, for")).to_be_focused()
    page.keyboard.type(f"{MARKUP}\n")
    settled(page, "Saved 2 labels.")
    expect(box(page.locator("#labels"), "Fish")).to_be_focused()
    change = changes_of(server)[0]
    assert (change["user"], change["after"]) == (MARKUP, [BREAD, FISH])
    assert change["suggested"] == pytest.approx({BREAD: shown["scores"][0]}, abs=1e-4)

    visit(other := new_tab(user=None), server)
    expect(other.locator("#who")).to_have_text(MARKUP)
    expect(other.locator("#naming")).to_be_hidden()
    expect(other.locator("#entries .made")).to_contain_text([f"{MARKUP} saved"])


def test_a_token_names_its_user_and_one_who_may_only_ask_gets_no_controls(new_tab, start, path, tmp_path):
    (tmp_path / "users.tsv").write_text(f"{'c' * 24} teach Cy\n{'d' * 24} ask Di\n")
    server = start(path, learns=True, users=str(tmp_path / "users.tsv"))
    teacher, asker = new_tab(), new_tab()
    for tab, token, name in (teacher, "c" * 24, "Cy"), (asker, "d" * 24, "Di"):
        tab.goto(str(server.base_url))
        sign_in(tab, token)
        expect(tab.locator("#who")).to_have_text(name)
        ask(tab, TEXT)
        press(tab, "Control+s")
    settled(teacher, "Saved 1 label.")
    expect(teacher.locator("#entries .made")).to_contain_text(["Cy saved"])
    expect(asker.locator(":is(.tick, #adding, #saving, #history, #naming, #rename):visible")).to_have_count(0)


def test_a_conflict_is_told_and_overruled_only_knowingly(new_tab, start, path):
    server, ada, bo = start(path, learns=True), new_tab(), new_tab("Bo")
    for tab, label in (ada, "Fish"), (bo, "Tee"):
        visit(tab, server)
        ask(tab, TEXT)
        box(tab, label).check()
    press(bo, "Control+s")
    settled(bo, "Saved 2 labels.")
    # A newer answer must not hide that the choices are older than Bo's.
    ask(ada, TEXT)
    for _ in range(2):
        with ada.expect_response("**/learn"):
            press(ada, "Control+s")
        expect(ada.locator("#conflict")).to_be_visible()
        settled(ada, "Bo has changed this record to: Bread · Tee & Kräuter")
    expect(ada.locator(".kept .name")).to_have_text(["Bread", "Fish"])
    assert labels_of(server, TEXT) == {BREAD, TEA}
    ada.get_by_role("button", name="Overrule").click()
    settled(ada, "Saved 2 labels.")

    bo.locator("#undo").click()
    settled(bo, "'Ada' has changed its record since")
    assert labels_of(server, TEXT) == {BREAD, FISH}

    box(bo, "Bread").uncheck()
    visit(tab := new_tab("Bo"), server)
    ask(tab, TEXT)
    box(tab, "Fish").uncheck()
    press(tab, "Control+s")
    settled(tab, "Saved 1 label.")
    press(bo, "Control+s")
    settled(bo, "You have, elsewhere, changed this record to: Bread")
    bo.get_by_role("button", name="Keep theirs").click()
    expect(bo.locator(".kept .name")).to_have_text(["Bread"])


def test_the_history_is_paged_and_an_undo_can_be_redone(page, start, path):
    server, subjects = start(path, learns=True, shows_documents=True), page.locator("#entries .subject")
    for number in range(12):
        # The texts are so alike that others with its label would answer for the one that is undone.
        teach(server, "Bo" if number else "Ada", f"{number} {MARKUP}", [FISH if number == 1 else TEA])
    visit(page, server)
    expect(subjects).to_have_text([f"0 {MARKUP}"])
    page.get_by_label("Whose changes").select_option("all")
    expect(subjects).to_have_text([f"{number} {MARKUP}" for number in range(11, 1, -1)])
    page.get_by_role("button", name="Older").click()
    expect(subjects).to_have_text([f"1 {MARKUP}", f"0 {MARKUP}"])
    page.get_by_role("button", name="Undo: 1 ").click()
    expect(page.locator("#entries .state")).to_have_text(["undone", ""])
    assert labels_of(server, f"1 {MARKUP}") == {TEA}
    page.get_by_role("button", name="Newer").click()
    page.get_by_role("button", name="Redo").click()
    expect(page.locator("#undo-status")).to_contain_text("Redone.")
    assert labels_of(server, f"1 {MARKUP}") == {FISH}
    assert page.locator("main img").count() == 0


@pytest.mark.parametrize("shows_documents", [False, True])
def test_similar_records_that_disagree_are_corrected_one_by_one(page, start, tmp_path, shows_documents):
    texts = {"a": f"pike and perch {MARKUP}", "b": "pike and perch soup", "c": "oak bark", "d": "cod fin"}
    rows = [
        {"id": id, "text": text, "labels": ["fish" if id == "d" else "tree"]} for id, text in texts.items()
    ]
    mlnb.train(mlnb.read(rows)).save(tmp_path / "m.mlnb")
    server = start(tmp_path / "m.mlnb", learns=True, shows_documents=shows_documents)
    visit(page, server)
    ask(page, "pike and perch")
    expect(page.locator("#similar")).to_be_visible(visible=shows_documents)
    assert ("perch soup" in page.locator("#why").inner_text()) == shows_documents
    box(page, "tree").uncheck()
    page.locator("#search").fill("fish")
    press(page, "Enter", "Control+s")
    page.get_by_role("button", name="2 records like the last saved").click()
    expect(page.locator("#records input").first).to_be_focused()
    a, b = (page.locator("#records li", has_text=f"Record {id}") for id in "ab")
    expect(a.locator(".snippet")).to_have_text(texts["a"] if shows_documents else "")
    expect(b.locator("label")).to_have_text(["fish add", "tree remove"])
    box(b, "fish").press("Control+s")
    expect(b.get_by_role("status")).to_have_text("Saved.")

    server.post("/learn", json={"user": "Bo", "documents": [{"id": "a", "labels": []}]}).raise_for_status()
    box(a, "tree").check()
    a.get_by_role("button", name="Save").click()
    expect(a.get_by_role("status")).to_contain_text("Bo has changed this record to: no label")
    a.get_by_role("button", name="Overrule").click()
    expect(a.get_by_role("status")).to_have_text("Saved.")
    standing = {id: changes_of(server, id=id)[0]["after"] for id in "ab"}
    assert standing == {"a": ["fish", "tree"], "b": ["fish"]}
