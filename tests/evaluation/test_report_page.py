"""The report of `evaluate` in a browser."""

import pytest
from server.browsing import PHONE, needs_chromium
from server.browsing import browser as browser
from server.browsing import new_tab as new_tab
from server.browsing import page as page

import mlnb

LONG = "balance_not_updated_after_cheque_or_cash_deposit"


@needs_chromium
@pytest.mark.slow
def test_labels_sort_by_number_and_stay_readable_on_a_phone(page, tmp_path):
    model = mlnb.train(["oak", "cod", "rye"], ["tree", "fish", LONG], preset="fast")
    texts, labels = ["oak"] * 1000 + ["cod"] * 9 + ["oak"] * 20, ["tree"] * 1000 + ["fish"] * 9 + [LONG] * 20
    mlnb.evaluate(model, texts, labels, against=model, report=tmp_path / "report.html")
    page.set_viewport_size(PHONE)
    page.set_content((tmp_path / "report.html").read_text(encoding="utf-8"))
    names = page.locator(".sortable td:first-child")
    for column, expected in [
        ("True", ["fish", LONG, "tree"]),
        ("True", ["tree", LONG, "fish"]),
        ("Precision", ["tree", "fish", LONG]),
        ("Label", [LONG, "fish", "tree"]),
    ]:
        page.get_by_role("button", name=column).press("Enter")
        assert names.all_text_contents() == expected
    assert names.first.bounding_box()["width"] > 100
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


@needs_chromium
@pytest.mark.slow
def test_sorting_returns_to_the_top_of_the_table(page, tmp_path):
    words = [f"word{number}" for number in range(100)]
    mlnb.evaluate(mlnb.train(words, words, preset="fast"), words, words, report=tmp_path / "report.html")
    page.set_content((tmp_path / "report.html").read_text(encoding="utf-8"))
    table = page.locator(".sortable")
    for first in ("word0", "word99"):
        table.locator("tr").last.scroll_into_view_if_needed()
        assert table.evaluate("table => table.scrollTop") > 0
        page.get_by_role("button", name="Label").click()
        assert table.evaluate("table => table.scrollTop") == 0
        assert table.locator("td").first.text_content() == first
