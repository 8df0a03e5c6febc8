"""Working through a queue on the page, in a real Chromium."""

import json

import pytest
from playwright.sync_api import expect
from server.browsing import (
    PHONE,
    behind_nginx,
    box,
    changes_of,
    hold,
    lose_reply,
    needs_chromium,
    needs_nginx,
    press,
    release,
    settled,
    sign_in,
    visit,
    wait_for,
)
from server.browsing import browser as browser
from server.browsing import new_tab as new_tab
from server.browsing import page as page
from server.serving import BREAD, FISH, MARKUP, TEA

import mlnb

pytestmark = [needs_chromium, pytest.mark.slow]
TEXTS = {
    "a": "knead the dough",
    "b": f"brine the cod {MARKUP}",
    "c": "steep the leaves",
    "d": "dough cod cup",
}


@pytest.fixture
def start_queue(start, kitchen, tmp_path):
    def start_queue(model=kitchen, rows=None, **options):
        model.save(tmp_path / "m.mlnb")
        rows = rows or [{"id": id, "text": text} for id, text in TEXTS.items()]
        (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return start(tmp_path / "m.mlnb", learns=True, queue=mlnb.read(tmp_path / "new.jsonl"), **options)

    return start_queue


def shows(page, id):
    """Waits for the record, and for the keyboard to be on its labels."""
    expect(page.locator("#item-name")).to_have_text(f"Record {id}")
    expect(page.locator("#stale")).to_be_empty()
    expect(page.locator("#labels input").first).to_be_focused()


def test_a_queue_is_worked_through_by_keyboard_alone(new_tab, start_queue):
    server, page = start_queue(), new_tab(user=None)
    visit(page, server)
    expect(page.locator("#user")).to_be_focused()
    page.keyboard.type("Eve\n")
    shows(page, "a")
    expect(page.locator("#counts")).to_have_text("0 of 4 done")
    # The second must not save a record that nobody has seen.
    saves = hold(page, "**/learn")
    press(page, "Control+Enter", "Control+Enter")
    wait_for(page, lambda: saves)
    release(page, "**/learn", saves)
    shows(page, "b")
    expect(page.locator("#values dd")).to_have_text([TEXTS["b"]])
    press(page, "Space", "Control+k")
    shows(page, "c")
    expect(page.locator("#counts")).to_have_text("1 of 4 done · 1 skipped")
    page.reload()
    shows(page, "c")
    press(page, "Space", "Control+s")
    settled(page, "Saved: no label applies.")
    expect(page.locator("#counts")).to_have_text("2 of 4 done · 1 skipped")
    press(page, "Control+Enter")
    shows(page, "d")
    page.locator("#undo").press("Enter")
    settled(page, "It is back in the queue.")
    expect(page.locator("#counts")).to_have_text("1 of 4 done · 1 skipped")
    expect(page.locator("#queue-status")).to_be_empty()
    press(page, "Control+k")
    shows(page, "c")
    press(page, "Control+Enter")
    expect(page.locator("#queue-status")).to_have_text("Only skipped records are left.")
    page.get_by_role("button", name="Bring back the skipped").press("Enter")
    shows(page, "b")
    saved = [(each["id"], each["user"], each["after"]) for each in changes_of(server)]
    assert saved == [("c", "Eve", [TEA]), ("c", "Eve", None), ("c", "Eve", []), ("a", "Eve", [BREAD])]


def test_tabs_get_different_records_and_keep_their_holds(new_tab, start_queue):
    server, page = start_queue(), new_tab()
    page.clock.install()
    visit(page, server)
    shows(page, "a")
    # As with a duplicate, the new tab begins with a copy of the first one's session storage.
    with page.expect_popup() as opened:
        page.evaluate("open(location.href)")
    shows(opened.value, "b")
    opened.value.close()
    page.clock.fast_forward(60_000)
    expect(page.locator("#counts")).to_have_text("0 of 4 done · 1 with others")

    body = {"user": "Bo", "documents": [{"id": "a", "text": TEXTS["a"], "labels": [FISH]}]}
    server.post("/learn", json=body).raise_for_status()
    page.clock.fast_forward(60_000)
    expect(page.locator("#queue-status")).to_contain_text("has been saved meanwhile")
    press(page, "Control+Enter")
    settled(page, "Bo has changed this record to: Fish")
    page.get_by_role("button", name="Keep theirs").click()
    server.queue.score()
    page.get_by_label("Order").select_option("uncertain")
    page.get_by_role("button", name="Skip").click()
    shows(page, "c")
    expect(page.locator("#counts")).to_have_text("1 of 4 done · 1 with others")


def test_a_saved_record_stays_done_while_its_ticks_are_changed(page, start_queue):
    server, asked = start_queue(), []
    page.clock.install()
    visit(page, server)
    shows(page, "a")
    press(page, "Control+s")
    settled(page, "Saved 1 label.")
    page.on("request", lambda request: asked.append(request.url))
    box(page, "Fish").check()
    page.clock.fast_forward(60_000)
    expect(page.locator("#counts")).to_have_text("1 of 4 done")
    press(page, "Control+s")
    settled(page, "Saved 2 labels.")
    assert not [url for url in asked if url.endswith("/queue/next")]


def test_undoing_a_second_save_leaves_the_first(page, start_queue):
    visit(page, start_queue())
    shows(page, "a")
    press(page, "Control+s")
    settled(page, "Saved 1 label.")
    box(page, "Fish").check()
    press(page, "Control+s")
    settled(page, "Saved 2 labels.")
    page.locator("#undo").press("Enter")
    settled(page, "Undone. Its earlier labels stand.")
    expect(page.locator("#next")).to_have_text("Next")
    expect(page.locator("#counts")).to_have_text("1 of 4 done")
    page.locator("#undo").press("Enter")
    settled(page, "It is back in the queue.")
    expect(page.locator("#counts")).to_have_text("0 of 4 done")
    expect(page.locator("#queue-status")).to_be_empty()


def test_a_save_that_was_taken_back_elsewhere_can_be_made_again(page, start_queue):
    server = start_queue()
    visit(page, server)
    shows(page, "a")
    press(page, "Control+s")
    settled(page, "Saved 1 label.")
    server.post("/learn", json={"user": "Bo", "revert": [1]}).raise_for_status()
    press(page, "Control+Enter")
    expect(page.locator("#next")).to_have_text("Save and next")
    expect(page.locator("#counts")).to_have_text("0 of 4 done")
    shows(page, "a")
    press(page, "Control+Enter")
    shows(page, "b")
    assert changes_of(server)[0]["after"] == [BREAD]


def test_saving_and_going_on_from_the_search_box_loses_nothing_typed(page, start_queue):
    server, search = start_queue(), page.locator("#search")
    visit(page, server)
    shows(page, "a")
    search.fill("fihs")
    press(page, "Control+Enter")
    settled(page, "Not saved, because a label could not be added.")
    search.fill("FISH")
    expect(page.locator("#matches .match")).to_have_text(["Fish"])
    press(page, "Control+Enter")
    shows(page, "b")
    assert [each["after"] for each in changes_of(server)] == [[BREAD, FISH]]


def test_a_skip_after_a_lost_save_puts_nothing_aside(page, start_queue):
    visit(page, start_queue())
    shows(page, "a")
    lose_reply(page)
    press(page, "Control+Enter")
    settled(page, "may or may not have been saved")
    expect(page.locator("#status")).to_have_text("Found your unsaved choices.")
    page.get_by_role("button", name="Discard changes").click()
    expect(page.locator("#status")).to_be_empty()
    press(page, "Control+k")
    shows(page, "b")
    page.get_by_role("button", name="Undo: Record a").click()
    expect(page.locator("#counts")).to_have_text("0 of 4 done")


def test_another_files_record_in_the_same_row_gets_none_of_the_ticks(page, start_queue):
    server = start_queue(rows=[{"text": TEXTS["a"]}])
    visit(page, server)
    box(page, "Fish").check()
    page.get_by_role("button", name="Pause").click()
    item = {"position": 1, "id": None, "record": {"text": TEXTS["c"]}}
    reply = {"item": item, "progress": {"total": 1, "done": 0, "skipped": 0, "held": 1}}
    page.route("**/queue/next", lambda route: route.fulfill(json=reply))
    page.get_by_role("button", name="Take a record").click()
    expect(page.locator(".kept .name")).to_have_text(["Tee & Kräuter"])


def test_the_uncertain_order_and_lost_replies(page, start_queue):
    server = start_queue()
    server.queue.score()
    visit(page, server)
    shows(page, "a")
    page.get_by_label("Order").select_option("uncertain")
    lose_reply(page)
    press(page, "Control+Enter")
    settled(page, "may or may not have been saved")
    lose_reply(page, pattern="**/queue/next")
    press(page, "Control+Enter")
    expect(page.locator("#queue-status")).to_have_text("The server cannot be reached.")
    press(page, "Control+Enter")
    shows(page, "d")
    lose_reply(page, pattern="**/queue/next")
    press(page, "Control+k")
    expect(page.locator("#queue-status")).to_have_text("The server cannot be reached.")
    press(page, "Control+k")
    expect(page.locator("#counts")).to_have_text("1 of 4 done · 1 skipped")


@needs_nginx
def test_records_on_a_phone_with_a_token_behind_a_reverse_proxy(page, start_queue, desk, tmp_path):
    (tmp_path / "users").write_text(f"{'c' * 24} teach Cy\n")
    ticket = {
        "summary": "invoice",
        "details": f"a refund {'w' * 99}",
        "reporter": 58,
        "sites": ["Oslo", "Lima"],
    }
    server = start_queue(desk, [{"key": "N1", **ticket}], users=str(tmp_path / "users"))
    page.set_viewport_size(PHONE)
    with behind_nginx(server, tmp_path) as address:
        page.goto(address)
        sign_in(page, "c" * 24)
        shows(page, "N1")
        expect(page.locator("#values dt")).to_have_text(list(ticket))
        box(page, "team = west").check()
        page.get_by_role("button", name="Pause").click()
        expect(page.get_by_role("textbox", name="summary")).to_be_focused()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        page.get_by_role("button", name="Take a record").click()
        page.get_by_role("button", name="billing").click()
        expect(page.locator("#marked mark").last).to_contain_text("refund")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        page.get_by_role("button", name="Save and next").click()
        expect(page.locator("#queue-status")).to_have_text("Every record is done.")
        page.reload()
        page.get_by_role("button", name="Undo: Record N1").click()
        expect(page.locator("#undo-status")).to_contain_text("Undone.")
        shows(page, "N1")
        expect(page.locator("#counts")).to_have_text("0 of 1 done")
    server.headers["Authorization"] = f"Bearer {'c' * 24}"
    change = changes_of(server)[-1]
    assert (change["user"], change["after"]) == ("Cy", ["queue=billing", "team=west"])
