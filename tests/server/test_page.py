"""The pages, in a real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from server.serving import MARKUP, SOUP

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="the page's tests need chromium on the PATH")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[loopback_only])


@pytest.fixture
def page(browser):
    """Fails its test on a script error, or on any attempt to load from elsewhere."""
    page, errors, urls = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda note: "Content Security Policy" in note.text and errors.append(note.text))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert errors == []
    assert [url for url in urls if not url.startswith(("http://127.0.0.1:", "data:"))] == []


def ask(page, client, text):
    page.goto(str(client.base_url))
    page.get_by_role("textbox", name="Text").fill(text)
    page.get_by_role("button", name="Find labels").click()


def test_labels_reasons_and_threshold_by_keyboard_alone(page, client):
    page.goto(str(client.base_url))
    expect(page.locator("#text")).to_be_focused()
    # The emoji are two units each in JavaScript, and one to the server.
    page.keyboard.insert_text("😀😀 Steep Grüntee leaves in a cup; brine the cod fillet")
    page.keyboard.press("Control+Enter")
    kept, marks = page.locator(".kept .name"), page.locator("mark")
    expect(kept).to_have_count(2)
    words = {"Tee & Kräuter": {"Steep", "Grüntee", "leaves", "cup"}, "Fish": {"brine", "cod", "fillet"}}
    first, second = kept.all_inner_texts()
    assert {first, second} == set(words)
    assert len(words[first] & set(marks.all_inner_texts())) >= 3
    score, bar, track = float(page.locator(".score").first.inner_text()), ".bar span", ".bar"
    widths = [page.locator(part).first.bounding_box()["width"] for part in (bar, track)]
    assert widths[0] / widths[1] == pytest.approx(score, abs=0.011)

    for key in ("Tab", "Tab", "Home"):
        page.keyboard.press(key)
    expect(kept).to_have_count(4)
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(kept).to_have_count(2)

    for key in ("Tab", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator("#why-label")).to_have_text(second)
    strongest = marks.evaluate_all(
        "all => all.find(m => m.style.getPropertyValue('--strength') == 1).textContent"
    )
    assert strongest in words[second]
    expect(page.locator(".snippet").first).to_contain_text("dish")


def test_markup_stays_text_and_fits_a_phone(page, client):
    page.set_viewport_size({"width": 320, "height": 640})
    text = f"simmer leek broth {MARKUP} {'w' * 300}"
    ask(page, client, text)
    expect(page.locator(".name").first).to_have_text(MARKUP)
    expect(page.locator(".id").first).to_have_text(SOUP)
    expect(page.locator("#marked")).to_have_text(text)
    expect(page.locator(".snippet").first).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_choosing_a_model_and_being_refused(page, client):
    ask(page, client, "oak")
    expect(page.locator("#empty")).to_contain_text("knows none of these words")
    page.get_by_label("Model").select_option("tiny.v2")
    expect(page.locator(".name")).to_have_text(["tree"])
    expect(page.locator("#similar")).to_be_hidden()
    page.locator("#text").fill("oak " * 25_001)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("status")).to_contain_text("at most 100,000 characters")
    expect(page.locator(".name")).to_have_count(0)


def test_the_page_asks_for_the_token(page, guarded):
    page.goto(str(guarded.base_url))
    token = page.get_by_label("token")
    token.fill("wrong ü")
    page.locator("#text").fill("knead dough")
    token.press("Enter")
    expect(page.get_by_role("status")).to_have_text("That token is wrong.")
    token.fill("s3cret")
    token.press("Enter")
    expect(page.locator(".kept .name")).to_have_text(["Bread"])


def test_the_api_docs_render_from_this_server_alone(page, client):
    page.goto(str(client.base_url.join("docs")))
    page.locator("#operations-labelling-predict .opblock-summary-control").click()
    expect(page.locator("#operations-labelling-predict")).to_contain_text("How long should dough rise?")
    expect(page.locator(".errors-wrapper")).to_have_count(0)


def test_a_name_is_underlined_where_it_matches(page, client):
    ask(page, client, "brine the cod fillet, and other fishes")
    expect(page.locator("#why-label")).to_have_text("Fish")
    expect(page.locator("mark.whole-name")).to_have_text(["fishes"])
    expect(page.locator("#why-note")).to_contain_text("match its name “Fish”")
    ask(page, client, "steep the Kräuter leaves in a cup")
    expect(page.locator("mark.partial-name")).to_have_text(["Kräuter"])
    expect(page.locator("#why-note")).to_contain_text("only a part of its name “Tee & Kräuter”")
