"""The pages, in a real Chromium."""

import queue

import pytest
from playwright.sync_api import expect
from ranking.notes import notes_model
from server.browsing import PHONE, Proxy, ask, hold, needs_chromium, press, sign_in, submit, visit, wait_for
from server.browsing import browser as browser
from server.browsing import new_tab as new_tab
from server.browsing import page as page
from server.serving import MARKUP, SOUP, running

import mlnb

pytestmark = [needs_chromium, pytest.mark.slow]
MANY = [f"kind{number}" for number in range(14)]
# Each is cut within a word at 200 characters, but for the last two.
LONG_TEXTS = {
    "latin": "😀 " + "walrus " * 27 + "elephantine tusks",
    "thai": "ภาษาไทย" * 40,
    "unbroken": "narwhal " + "x" * 300,
    "sentence": "seals " * 32 + "do swim.",
    "short": "otters hold hands",
}


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Serves `many`, which has no ranker and 14 like labels for one word, and `long`, with cut snippets."""
    folder = tmp_path_factory.mktemp("varied")
    texts = [f"common own{label}" for label in MANY]
    mlnb.train(texts, [[label] for label in MANY], preset="fast", ranker=False).save(folder / "many.mlnb")
    mlnb.train(list(LONG_TEXTS.values()), [[label] for label in LONG_TEXTS]).save(folder / "long.mlnb")
    with running(folder / "many.mlnb", folder / "long.mlnb", "--show-documents") as client:
        yield client


def test_a_broader_answer_says_what_it_was_broadened_from(page, tmp_path):
    texts, labels = ["oak bark", "elm bark", "pike fin"], [["tree/oak"], ["tree/elm"], ["fish/pike"]]
    options = {"label_path": "/", "broaden": True, "threshold": 0.9, "preset": "paper"}
    mlnb.train(texts, labels, **options).save(tmp_path / "nature.mlnb")
    with running(tmp_path / "nature.mlnb") as server:
        (row,) = server.post("/predict", json={"text": "bark"}).json()["predictions"]
        assert row["labels"] == ["tree"]
        name = row["broadened_from"][0].removeprefix("tree/")
        visit(page, server)
        ask(page, "bark")
        expect(page.locator(".kept .name")).to_have_text("tree")
        expect(page.locator(".kept .origin")).to_have_text(f"broadened from {name}")
        expect(page.locator("#why-note")).to_contain_text(f"broadened from {name} (0.")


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
    # A mark may hold a pair of words.
    assert words[first] <= set(" ".join(marks.all_inner_texts()).split())
    score, bar, track = float(page.locator(".score").first.inner_text()), ".bar span", ".bar"
    widths = [page.locator(part).first.bounding_box()["width"] for part in (bar, track)]
    assert widths[0] / widths[1] == pytest.approx(score, abs=0.011)

    press(page, "Tab", "Tab", "End")
    expect(kept).to_have_count(0)
    press(page, "Tab", "Enter")
    expect(kept).to_have_count(2)

    press(page, "Tab", "ArrowDown")
    expect(page.locator("#why-label")).to_have_text(second)
    strongest = marks.evaluate_all(
        "all => all.find(m => m.style.getPropertyValue('--strength') == 1).textContent"
    )
    assert set() < set(strongest.split()) <= words[second]
    expect(page.locator(".snippet").first).to_contain_text("dish")
    expect(page.locator(".tick:visible, #adding:visible, #saving:visible")).to_have_count(0)


def test_markup_stays_text_and_fits_a_phone(page, client):
    page.set_viewport_size({"width": 320, "height": 640})
    text = f"simmer leek broth {MARKUP} {'w' * 300}"
    visit(page, client)
    ask(page, text)
    expect(page.locator(".name").first).to_have_text(MARKUP)
    expect(page.locator(".id").first).to_have_text(SOUP)
    page.locator(".pick").first.click()
    expect(page.locator("#marked")).to_have_text(text)
    expect(page.locator(".snippet").first).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_the_chosen_model_never_changes_silently(page, client):
    visit(page, client)
    ask(page, "oak")
    expect(page.locator("#empty")).to_contain_text("knows none of these words")
    page.get_by_label("Model").select_option("tiny.v2")
    expect(page.locator(".name")).to_have_text(["tree"])
    expect(page.locator("#similar")).to_be_hidden()
    page.get_by_role("link", name="API").click()
    page.go_back()
    expect(page.get_by_label("Model")).to_have_value("tiny.v2")
    visit(page, client, "?model=gone")
    expect(page.locator("#status")).to_have_text(
        "The server has no model “gone”. The page now uses “kitchen”."
    )


def test_the_page_asks_for_the_token(page, guarded):
    page.goto(str(guarded.base_url))
    sign_in(page, "wrong ü")
    expect(page.locator("#token-status")).to_have_text("That token is wrong.")
    expect(page.get_by_label("token")).to_be_empty()
    page.keyboard.type("s3cret\n")
    expect(page.locator("#text")).to_be_focused()
    expect(page.locator("#status")).to_be_empty()
    # The operator allows one label in a set, which does not shorten the ranking.
    ask(page, "knead dough loaf crust, brine cod fillet")
    expect(page.locator(".kept")).to_have_count(1)
    expect(page.locator(".row")).to_have_count(4)
    expect(page.locator("#why")).not_to_contain_text("dish")
    page.reload()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("token")).to_be_focused()


def test_the_api_docs_render_from_this_server_alone(page, client):
    page.goto(str(client.base_url.join("docs")))
    page.locator("#operations-labelling-predict .opblock-summary-control").click()
    expect(page.locator("#operations-labelling-predict")).to_contain_text("How long should dough rise?")
    expect(page.locator(".errors-wrapper")).to_have_count(0)


def test_a_name_is_underlined_where_it_matches(page, client):
    visit(page, client)
    ask(page, "brine the cod fillet, and other fishes")
    expect(page.locator("#why-label")).to_have_text("Fish")
    expect(page.locator("mark.whole-name")).to_have_text(["fishes"])
    expect(page.locator("#why-note")).to_contain_text("match its name “Fish”")
    ask(page, "steep the Kräuter leaves in a cup")
    expect(page.locator("mark.partial-name")).to_have_text(["Kräuter"])
    expect(page.locator("#why-note")).to_contain_text("only a part of its name “Tee & Kräuter”")
    ask(page, "brine the fillett")
    expect(page.locator("#why-note")).to_contain_text("“fillett” was read as “fillet”.")


def test_an_empty_text_gets_a_message(page, client):
    visit(page, client)
    ask(page, "knead dough")
    submit(page, " \n")
    expect(page.locator("#status")).to_have_text("Type or paste a text first.")
    expect(page.locator("#text")).to_be_focused()
    expect(page.locator(".row")).to_have_count(0)


def test_a_text_too_long_to_explain_gets_labels(page, client):
    visit(page, client)
    ask(page, "dough" + " " * 99_995 + "😀")
    expect(page.locator(".kept .name")).to_have_text(["Bread"])
    expect(page.locator("#unexplained")).to_be_visible()
    expect(page.locator("#why")).to_be_hidden()
    ask(page, "dough" + " " * 99_994 + "😀")
    expect(page.locator("#unexplained")).to_be_hidden()
    expect(page.locator("mark")).to_have_text(["dough"])


def test_an_old_answer_never_looks_current(page, client):
    visit(page, client)
    ask(page, "knead dough")
    stale, found = page.locator("#stale"), page.locator("#found")
    page.locator("#text").fill("knead dough!")
    expect(stale).to_have_text("For the earlier text")
    expect(found).to_have_css("opacity", "0.5")
    page.locator("#text").fill("knead dough")
    expect(stale).to_be_empty()
    expect(found).to_have_css("opacity", "1")

    held = hold(page, "**/predict")
    page.get_by_label("Model").select_option("tiny.v2")
    expect(stale).to_have_text("From the model kitchen")
    wait_for(page, lambda: len(held) == 2)
    page.locator("#text").fill("oak")
    for route in held:
        route.continue_()
    expect(stale).to_have_text("For the earlier text")
    page.unroute("**/predict")
    page.get_by_role("button", name="Update").click()
    expect(page.locator(".name")).to_have_text(["tree"])
    expect(stale).to_be_empty()


def test_a_hung_request_ends_and_can_be_repeated(page, client):
    page.clock.install()
    visit(page, client)
    held = hold(page, "**/predict")
    submit(page, "knead dough")
    wait_for(page, lambda: len(held) == 2)
    page.clock.fast_forward(30_000)
    expect(page.locator("#status")).to_have_text("The server has not answered for 30 seconds.")
    page.unroute("**/predict")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".kept .name")).to_have_text(["Bread"])
    expect(page.locator("#text")).to_be_focused()


def test_a_slow_reply_is_awaited_and_a_cut_one_reported(page, client):
    turns, sent = queue.Queue(), queue.Queue()

    def relay(request, reply, send):
        if b'"threshold"' not in request:
            return send(reply)
        for piece in (reply[:-30], reply[-30:-20], reply[-20:-10], reply[-10:]):
            if turns.get() == "cut":
                return True
            send(piece)
            sent.put(piece)
        return False

    page.clock.install()
    with Proxy(client, relay) as proxy:
        visit(page, proxy)
        submit(page, "knead dough")
        for _ in range(4):
            turns.put("send")
            sent.get(timeout=60)
            page.wait_for_timeout(100)
            page.clock.fast_forward(12_000)
        expect(page.locator(".kept .name")).to_have_text(["Bread"])
        turns.put("send")
        turns.put("cut")
        submit(page, "brine cod")
        expect(page.locator("#status")).to_have_text("The connection was cut.")
        expect(page.locator("#stale")).to_have_text("For the earlier text")


def test_the_page_waits_for_a_server_that_is_away_or_warming_up(page, client):
    page.route("**/models", lambda route: route.abort(), times=1)
    page.goto(str(client.base_url))
    expect(page.locator("#status")).to_have_text("The server cannot be reached.")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#about")).to_contain_text("4 labels")
    page.route(
        "**/predict", lambda route: route.fulfill(status=503, json={"detail": "the server is warming up"})
    )
    submit(page, "knead dough")
    expect(page.locator("#status")).to_contain_text("warming up")
    page.unroute("**/predict")
    expect(page.locator(".kept .name")).to_have_text(["Bread"])


def slide(page, value):
    page.get_by_label("Threshold").fill(f"{value:g}")


def test_the_slider_agrees_with_the_scores_shown_and_with_the_api(page, client):
    visit(page, client)
    text = "dough salmon kettle"
    ask(page, text)
    shown = [float(score) for score in page.locator(".score").all_inner_texts() if score != "<0.01"]
    assert len(shown) >= 3
    for threshold in [round(score + step, 2) for score in shown for step in (0, 0.01)]:
        slide(page, threshold)
        reply = client.post(
            "/predict", json={"model": "kitchen", "text": text, "threshold": threshold}
        ).json()
        expect(page.locator(".kept .name")).to_have_text(reply["predictions"][0]["names"])
        expect(page.locator(".kept")).to_have_count(sum(score >= threshold for score in shown))


def test_the_slider_covers_every_label_and_starts_afresh_for_each_text(page, varied):
    visit(page, varied, "?model=many")
    ask(page, "common")
    chosen = varied.post("/predict", json={"model": "many", "text": "common"}).json()["predictions"][0]
    expect(page.locator(".kept .name")).to_have_text(chosen["labels"])
    # Labels that were left out score as high.
    expect(page.locator("#threshold-value")).to_have_text("off")
    expect(page.locator("#tally")).to_contain_text("not by a threshold")
    expect(page.locator(".row")).to_have_count(10)
    page.get_by_role("button", name="Show 4 more").click()
    expect(page.locator(".score")).to_have_text(["0.07"] * 14)
    slide(page, 0.07)
    expect(page.locator(".kept")).to_have_count(14)
    expect(page.locator("#status")).to_be_empty()
    ask(page, "common")
    expect(page.locator("#threshold-value")).to_have_text("0.07")
    ask(page, "common ownkind3")
    expect(page.locator(".kept .name")).to_have_text(["kind3"])
    expect(page.locator("#tally")).to_have_text("The model chose 1 label")


def test_a_cut_snippet_ends_at_a_word(page, varied):
    visit(page, varied, "?model=long")
    for label, snippet in {
        "latin": "😀" + " walrus" * 27 + "…",
        "thai": "ภาษาไทย" * 28 + "…",
        "unbroken": "narwhal " + "x" * 191 + "…",
        "sentence": LONG_TEXTS["sentence"],
        "short": LONG_TEXTS["short"],
    }.items():
        ask(page, LONG_TEXTS[label] + " ")
        expect(page.locator(".snippet")).to_have_text([snippet])


def test_on_a_phone_the_explanation_opens_at_its_label(page, client):
    page.set_viewport_size(PHONE)
    visit(page, client)
    ask(page, "dough salmon kettle broth")
    expect(page.locator("#why")).to_be_hidden()
    last = page.locator(".pick").last
    last.click()
    expect(page.locator("#marked")).to_be_in_viewport(ratio=1)
    expect(last).to_be_in_viewport()
    last.click()
    expect(page.locator("#why")).to_be_hidden()
    last.click()
    ask(page, "unheard")
    expect(page.locator("#why")).to_be_hidden()
    expect(page.locator(".row")).to_have_count(0)


def test_a_key_phrase_is_bold(page, start, tmp_path):
    notes_model().save(tmp_path / "notes.mlnb")
    visit(page, start(tmp_path / "notes.mlnb"))
    ask(page, "😀 No murmur, but Renal failure")
    expect(page.locator("#why-note")).to_contain_text("The bold words are its key phrases")
    assert "".join(page.locator("mark.key-phrase").all_text_contents()) == "Renal failure"
