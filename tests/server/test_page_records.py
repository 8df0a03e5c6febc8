"""The page of a model with several texts, fields and targets, in a real Chromium."""

import pytest
from playwright.sync_api import expect
from server.browsing import PHONE, needs_chromium, press, visit
from server.browsing import browser as browser
from server.browsing import new_tab as new_tab
from server.browsing import page as page
from server.serving import MARKUP, running

pytestmark = [needs_chromium, pytest.mark.slow]


@pytest.fixture(scope="module")
def server(desk, kitchen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    desk.save(folder / "desk.mlnb")
    kitchen.save(folder / "kitchen.mlnb")
    with running(folder / "desk.mlnb", folder / "kitchen.mlnb", "--learn") as client:
        yield client


def ask(page, **record):
    for column, value in record.items():
        page.get_by_role("textbox", name=column).fill(value)
    press(page, "Control+Enter")
    expect(page.locator("#status")).to_contain_text("Found")


def test_a_record_is_asked_explained_corrected_and_undone(page, server):
    record, kept = (
        {"summary": "invoice", "details": "a refund", "reporter": "58"},
        page.locator(".kept .name"),
    )
    visit(page, server)
    columns = ["summary", "details", "reporter", "sites", "key", "opened", "votes", "customer"]
    expect(page.locator("#ask label:visible")).to_have_text(columns)
    expect(page.locator("#ask textarea")).to_have_count(2)
    ask(page, **record, key="N1")
    expect(page.locator("#labels > h3")).to_have_text(["queue", "team"])
    expect(kept).to_have_text(["billing", "north"])
    page.get_by_role("button", name="billing").click()
    expect(page.locator("#marked mark").last).to_contain_text("refund")
    page.get_by_role("button", name="north").click()
    expect(page.locator("#why-label")).to_have_text("team = north")
    expect(page.locator("#field-values li").first).to_have_text("reporter = 58")

    page.get_by_role("checkbox", name="team = west").check()
    expect(kept).to_have_text(["billing", "west"])
    page.locator("#threshold").fill("0.01")
    expect(kept).to_have_text(["billing", "west"])
    page.get_by_role("combobox", name="Add a label").fill("legal")
    page.get_by_role("option", name="Make a new queue “legal”").click()
    expect(kept).to_have_text(["legal", "west"])
    press(page, "Control+s")
    expect(page.locator("#save-status")).to_have_text("Saved 2 labels, 1 new.")
    body = {"model": "desk", "records": [{**record, "sites": None, "key": "N1"}]}
    (answer,) = server.post("/predict", json=body).json()["predictions"]
    assert (sorted(answer["labels"]), answer["scores"]) == (["queue=legal", "team=west"], [1, 1])

    page.get_by_role("button", name="Next text").click()
    expect(page.get_by_role("textbox", name="reporter")).to_have_value("")
    page.locator("#entries .open").click()
    expect(page.get_by_role("textbox", name="reporter")).to_have_value("58")
    page.locator("#undo").click()
    expect(kept).to_have_text(["billing", "north"])


def test_fields_alone_are_asked_on_a_phone_and_a_plain_model_has_one_box(page, server):
    page.set_viewport_size(PHONE)
    visit(page, server)
    ask(page, reporter="59", sites=MARKUP)
    expect(page.get_by_role("checkbox", name="team = south")).to_be_checked()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.get_by_role("textbox", name="reporter").fill("60")
    expect(page.locator("#stale")).to_have_text("For the earlier record")

    page.get_by_role("textbox", name="summary").fill("knead the dough")
    page.get_by_role("combobox", name="Model").select_option("kitchen")
    expect(page.locator(".kept .name")).to_have_text(["Bread"])
    expect(page.locator("#ask label:visible")).to_have_text(["Text"])
    expect(page.locator("#labels > h3")).to_have_count(0)
