"""report.html, in a browser."""

import numpy as np
import pytest
import soundfile

from asrtool.cli import app
from asrtool.scoring.report import short_names

QUIET = (
    "--disable-background-networking --disable-component-update --disable-sync --no-first-run --disable-quic"
)
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
MARKUP = "</script><img/src=x/onerror=document.title='ran'><!--"

# id: (speaker, reference, the first system's hypothesis, the second's)
SHORT = {
    "u1": ("ann", "go in to the part", "go in to a port", "go in to the part"),
    "u2": ("ann", "it's into the art", "it's into the art", "it's in a art"),
    "u3": ("<b>ob", f"yes, no {MARKUP}", "yes, no", f"yes, no {MARKUP}"),
    "u4": ("<b>ob", "Işık 今天天气 we’re", "Işık 今天天气 we’re", "Işık 今天天气 we’re uh"),
}


def write_report(folder, rows, *options):
    """Scores the rows, and gives the page's address."""
    for column, name in enumerate(["data/utt2spk", "data/text", "exp/a/test/text", "exp/b/test/text"]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("".join(f"{key} {row[column]}\n" for key, row in rows.items()), "utf-8")
    paths = [folder / name for name in ("data", "exp/a/test", "exp/b/test")]
    app(["score", *map(str, paths), "--out", str(folder / "out"), *options], standalone_mode=False)
    return (folder / "out/report.html").as_uri()


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    folder = tmp_path_factory.mktemp("short")
    (folder / "data").mkdir()
    (folder / "data/wav.scp").write_text("".join(f"{key} {folder}/tone.wav\n" for key in SHORT))
    soundfile.write(folder / "tone.wav", np.sin(np.arange(8000 * 30)) / 2, 8000)
    return write_report(folder, SHORT, "--audio-minutes", "0")


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """10,000 words. The first system has a burst of errors from word 7,001, and one more near the end."""
    said = [f"w{n}" for n in range(1, 10_001)]
    said[100:9000:200] = ["often"] * 45
    heard = [*said[:7000], *["x"] * 60, *said[7060:9500], "needle", *said[9501:]]
    row = ("ann", " ".join(said), " ".join(heard), " ".join(["uh"] * 300 + said))
    return write_report(tmp_path_factory.mktemp("long"), {"call": row})


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    rows = {f"u{n:03}": (f"s{n // 2}", f"a b{n}", f"a c{n}", "a") for n in range(120)}
    return write_report(tmp_path_factory.mktemp("many"), rows)


@pytest.fixture(scope="module")
def tab(program):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = program("chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET.split())
        yield browser.new_page()
        browser.close()


@pytest.fixture
def visit(tab):
    """Loads an address afresh. An error in a script fails the test."""
    errors = []

    def note(error):
        errors.append(error)

    def load(address, size=DESKTOP):
        tab.goto("about:blank")
        tab.set_viewport_size(size)
        tab.goto(address)
        return tab

    tab.on("pageerror", note)
    yield load
    tab.remove_listener("pageerror", note)
    assert not errors


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def listed(page):
    return " ".join(texts(page, ".id"))


def focused(page):
    return page.evaluate("document.activeElement.id || document.activeElement.textContent")


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ("/exp/a/test /exp/b/test/text", "a b"),
        ("/exp/a/dev /exp/a/test /exp/b/test", "a/dev a/test b/test"),
        ("/home/ann/ours.hyp /data/peers/theirs.hyp", "ours.hyp theirs.hyp"),
        ("/exp/a /exp/a/lm", "a lm"),
        ("/exp/a/test/text", "test"),
        ("/exp/a /exp/a", "a a"),
    ],
)
def test_systems_are_named_by_what_tells_them_apart(paths, names):
    assert short_names(paths.split()) == names.split()


def test_the_worst_come_first_and_users_text_stays_text(visit, short):
    page = visit(short)
    assert texts(page, "#summary .name b") == ["a", "b"]
    assert listed(page) == "u1 u2 u3 u4"
    page.select_option("#sort", "rate")
    assert listed(page) == "u2 u1 u3 u4"
    page.click("aside a:has-text('script')")
    assert texts(page, "mark") == [MARKUP]
    assert not page.locator("img").count() and page.title() == "WER 20.00: a"
    page.click("aside a:has-text('<b>ob')")
    assert listed(page) == "u3 u4"


def test_one_click_shows_where_a_system_is_worse(visit, short):
    page = visit(short)
    page.click("text=2 worse")
    assert (listed(page), texts(page, "#count")) == ("u2 u4", ["2 of 4 utterances"])
    assert texts(page, "option:checked") == ["where b is worse than a (2)", "largest difference"]
    page.select_option("#show", label="where b is better than a (2)")
    assert listed(page) == "u1 u3"


def test_the_clicked_error_is_picked_out(visit, short):
    page = visit(short)
    page.click("aside a:has-text('the → a')")
    assert texts(page, "#count") == ["2 of 4 utterances, 2 matches"]
    assert texts(page, "mark del") == ["the", "the"]
    assert texts(page, "#list .text > span del") == ["part", "into"]


def test_search_finds_whole_words(visit, short):
    page = visit(short)
    expected = {
        "in to": ("u1", ["in to", "in to"]),
        "ART": ("u2", ["art", "art"]),
        "*art": ("u1 u2", ["partport", "part", "art", "art"]),
        "a port": ("u1", ["thea partport"]),  # in a hypothesis
        "it’s": ("u2", ["it's", "it's"]),
        "we're": ("u4", ["we’re", "we’re"]),
        "it": ("", []),
        "yes no": ("u3", ["yes, no", "yes, no"]),
        "IŞIK": ("u4", ["ışık", "ışık"]),
        "天天": ("u4", ["今天天气", "今天天气"]),
        "ann": ("u1 u2", []),
        "u3": ("u3", []),
        "(": ("", []),
    }
    for search, (ids, marks) in expected.items():
        page.fill("#search", search)
        assert (listed(page), texts(page, "mark")) == (ids, marks), search


@pytest.mark.parametrize(
    ("unit", "marks"),
    [("char", ["in到家", "ab"]), ("char-space", ["in到家", "a b"]), ("mixed", ["in 到 家", "a b"])],
)
def test_search_in_other_units(visit, tmp_path, unit, marks):
    page = visit(write_report(tmp_path, {"u1": ("ann", *["我 in到家 a b"] * 3)}, "--unit", unit))
    for search, mark in zip(["in到家", "a b"], marks, strict=True):
        page.fill("#search", search)
        assert texts(page, "mark") == [mark, mark]


def test_an_empty_list_says_so_and_all_filters_clear_at_once(visit, short):
    page = visit(short)
    assert not page.is_visible("#empty") and not page.is_visible("#clear")
    page.click("aside a:has-text('ann')")
    page.select_option("#show", "errors")
    page.fill("#search", "yes")
    assert "Nothing matches" in page.inner_text("#empty") and page.is_visible("#empty")
    page.click("#clear")
    assert listed(page) == "u1 u2 u3 u4"
    assert page.input_value("#search") == page.input_value("#show") == ""


def test_back_and_links_restore_the_controls_with_the_list(visit, short):
    def seen(page):
        controls = [page.input_value(f"#{name}") for name in ("search", "show", "sort")]
        return controls, texts(page, ".filter"), listed(page)

    page = visit(short)
    start = seen(page)
    page.click("aside a:has-text('ann')")
    page.select_option("#show", "errors-2")
    before_typing = seen(page)
    page.type("#search", "art")
    assert seen(page) == (["art", "errors-2", ""], ["Speaker ann ×"], "u2")
    link, linked = page.url, seen(page)
    page.goto("about:blank")
    page.go_back()
    assert seen(page) == linked
    page.go_back()
    assert seen(page) == before_typing
    assert seen(visit(link)) == linked
    assert seen(visit(f"{short}#show=worse-9&sort=constructor")) == start


def test_audio_stops_when_the_list_changes(visit, short):
    page = visit(short)
    page.evaluate(
        "() => { Audio = class extends Audio { constructor(url) { super(url); window.clip = this } } }"
    )
    page.click("text=Play >> nth=0")
    page.wait_for_selector("button:has-text('Stop')")
    assert not page.evaluate("clip.paused")
    page.fill("#search", "yes")
    assert page.evaluate("clip.paused")


def test_the_keyboard_reaches_everything_in_a_few_presses(visit, many):
    page = visit(many)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return focused(page)

    assert press(*["Tab"] * 3) == "search"
    assert press(*["Tab"] * 4) == "s0"
    assert press("ArrowDown") == "s1"
    assert press("Tab", "Tab") == "b0 → c0"  # the other 58 speakers are no stops
    assert press("Enter") == "count" and listed(page) == "u000"
    assert press("Tab", "Enter") == "count" and texts(page, "#count") == ["120 utterances"]
    assert press("/") == "search" and page.input_value("#search") == ""
    page.click("#more")
    assert focused(page).startswith("u050")


def test_the_strip_shows_where_errors_cluster_and_opens_that_passage(visit, long):
    page = visit(long)
    columns = page.locator(".strip").first.locator(".column")
    heights = columns.evaluate_all("columns => columns.map(column => column.firstChild?.offsetHeight ?? 0)")
    assert np.flatnonzero(heights).tolist() == [70, 95] and heights[70] > heights[95]
    for column, first_word in (3, 301), (95, 9501), (70, 7001):
        box = page.locator(".column").nth(column).bounding_box()
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        assert texts(page, ".buttons .faint") == [f"words {first_word:,}–{first_word + 99:,}"]
    assert len(texts(page, "#list .text .S")) == 60
    page.keyboard.press("ArrowRight")
    passages = texts(page, "#list .text")
    assert passages[0] == passages[1] and passages[0].endswith("w7200")  # despite the insertions before it
    assert texts(visit(page.url), "#list .text") == passages
    page.click("text=Show the whole text")
    assert len(texts(page, "#list .text")[0].split()) == 10_000


def test_each_match_in_a_long_transcript_is_shown_in_its_context(visit, long):
    page = visit(long)
    page.fill("#search", "needle")
    assert "w9500 w9501needle w9502" in texts(page, "#list .text")[0] and page.is_visible("mark")
    page.click("text=at 9,501")
    assert texts(page, ".buttons .faint") == ["words 9,501–9,600"] and page.is_visible("mark")
    page.click("aside a:has-text('w7001 → x')")
    assert texts(page, "mark del") == ["w7001"] and page.is_visible("mark")
    page.click("#clear")
    page.fill("#search", "often")
    page.click("text=Show all 45 matches >> nth=0")
    assert page.locator(".matches").first.locator("mark").count() == 45


@pytest.mark.parametrize("report", ["short", "long"])
def test_on_a_phone_the_text_has_the_width(visit, request, report):
    page = visit(request.getfixturevalue(report), PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert page.locator("#list .text").first.bounding_box()["width"] > 0.9 * PHONE["width"]
