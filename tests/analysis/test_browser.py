"""The report and the listening test, opened from disk in each browser that is installed."""

import json
import shutil
from pathlib import Path
from urllib.request import urlopen

import pandas as pd
import pytest

from gpusep.analysis.pages import write_page
from gpusep.cli.main import run_command

PHONE = {"width": 360, "height": 740}
PLAY = """(clip) => new Promise((done) => {
    clip.addEventListener("ended", done); clip.playbackRate = 8; clip.play();
})"""


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    if not (program := shutil.which(request.param) or shutil.which(f"{request.param}-esr")):
        pytest.skip(f"there is no {request.param} on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        else:
            autoplay = {"media.autoplay.default": 0}
            yield playwright.firefox.launch(
                channel="moz-firefox", executable_path=program, firefox_user_prefs=autoplay
            )


@pytest.fixture
def opened(browser):
    """Opens a file in a new tab."""
    # Firefox, as it is distributed, cannot pretend to have these.
    as_they_are = dict.fromkeys(["color_scheme", "reduced_motion", "forced_colors", "contrast"], "null")
    context, errors = browser.new_context(**as_they_are), []
    context.set_default_timeout(20_000)

    def open_(path):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(Path(path).as_uri())
        return page

    yield open_
    context.close()
    assert not errors


@pytest.fixture(scope="module")
def reported(finished, tmp_path_factory):
    out = Path(shutil.copytree(finished, tmp_path_factory.mktemp("reported") / "out"))
    assert run_command(["report", str(out)]) == 0 == run_command(["listen", str(out)])
    return out


@pytest.fixture
def listening_test(reported, tmp_path):
    """Writes a listening test of some of the clips, always at the same address."""
    site = Path(shutil.copytree(reported / "listen", tmp_path / "listen"))

    def write(some):
        write_page(
            "listen.html", site / "index.html", stimuli=sorted(f.stem for f in site.glob("*.wav"))[some]
        )
        return site / "index.html"

    return write


def start(page, listener):
    page.fill("#listener", listener)
    page.press("#listener", "Enter")
    return page


def clip_of(page):
    return page.get_attribute("audio", "src").removesuffix(".wav")


def rate(page, value):
    """Returns the clip that was rated."""
    clip = clip_of(page)
    page.eval_on_selector("audio", PLAY)
    page.click(f"#scale button[value='{value}']")
    return clip


def saved(page, selector="#save"):
    with page.expect_download() as download:
        page.click(selector)
    return download.value


def saved_ratings(page):
    return pd.read_csv(saved(page).path(), index_col="stimulus")["rating"].to_dict()


def test_the_report_sent_alone_keeps_its_downloads_and_can_be_read_on_a_phone(reported, opened, tmp_path):
    page = opened(shutil.copy(reported / "report.html", tmp_path))
    page.set_viewport_size({"width": 1280, "height": 800})
    assert "SDR" in page.inner_text("#answer") and "cell" not in page.inner_text("#findings")
    for first in ("#answer", "#findings img", "#paper_table table"):
        box = page.locator(first).bounding_box()
        assert box["y"] + box["height"] < 800
    links = page.eval_on_selector_all("a[download]", "(all) => all.map((a) => [a.download, a.href])")
    assert len(links) > 20
    for name, uri in links:
        beside = next(file for file in (reported / name, reported / "figures" / name) if file.exists())
        assert urlopen(uri).read() == beside.read_bytes()
    download = saved(page, "a[download='paper_table.tex']")
    assert Path(download.path()).read_bytes() == (reported / "paper_table.tex").read_bytes()

    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    widths = (
        "(all) => all.map((one) => [one.naturalWidth, one.width, one.style.getPropertyValue('--inches')])"
    )
    for natural, pixels, inches in page.eval_on_selector_all(".across img", widths):
        assert natural > pixels > 70 * float(inches)  # so that 9 points are 9 pixels
    assert page.locator("#findings img").bounding_box()["width"] < PHONE["width"]


def test_each_example_has_its_mixture_references_and_every_method_and_one_plays_at_a_time(reported, opened):
    page = opened(reported / "report.html")
    assert page.locator("details").count() == 2
    for example in page.locator("details").all():
        mixture, references, *rest = example.locator("h4").all_text_contents()
        assert (mixture, references) == ("The mixture", "The clean references")
        assert {"auxiva", "multistage"} <= {title.partition(": SDR")[0] for title in rest}
    playing = """async (clips) => {
        for (const clip of clips.slice(0, 3)) { clip.loop = true; await clip.play(); }
        return [clips.filter((clip) => !clip.paused).length, clips[2].duration];
    }"""
    assert page.eval_on_selector_all("audio", playing) == [1, pytest.approx(1, abs=0.01)]


def test_an_older_tab_erases_nothing_and_another_study_is_not_saved_with_this_one(listening_test, opened):
    older = start(opened(listening_test(slice(3))), "Ann")
    newer = start(opened(listening_test(slice(3))), "ann")
    given = {rate(newer, 1): 1, rate(newer, 2): 2}
    older.bring_to_front()
    older.wait_for_function("document.querySelector('progress').value === 2")
    given[rate(older, 3)] = 3
    assert saved_ratings(older) == given and len(given) == 2

    second_study = start(opened(listening_test(slice(3, 5))), "Ann")
    own = {rate(second_study, 5): 5}
    assert saved_ratings(second_study) == own
    assert saved_ratings(older) == given


def test_nobody_goes_on_as_another_listener_unawares(listening_test, opened):
    page = start(opened(listening_test(slice(3))), "Ann")
    rate(page, 4)
    page.reload()
    assert page.is_hidden("#test") and "Ann has rated 1 of these 3" in page.inner_text("#known")
    assert start(page, "ANN").is_hidden("#test")
    assert "Clip 1 of" in start(page, "Bo").inner_text("#place") and page.inner_text("#who") == "Bo"
    page.reload()
    start(page, "Ann").click("#resume")
    assert "Clip 2 of" in page.inner_text("#place")


def test_by_keyboard_a_clip_is_rated_only_once_heard_and_back_has_its_forward(listening_test, opened):
    page = start(opened(listening_test(slice(3))), "Ann")
    first = clip_of(page)
    page.wait_for_function("document.querySelector('audio').readyState > 1")
    page.eval_on_selector("audio", "(clip) => { clip.currentTime = 0.9; }")
    page.eval_on_selector("audio", PLAY)
    page.keyboard.press("5")
    assert clip_of(page) == first and page.is_disabled("#scale button") and page.is_disabled("#forward")
    for value in "42":
        assert page.evaluate("document.activeElement.tagName") == "AUDIO"
        page.wait_for_function("document.querySelector('audio').readyState > 1")
        page.keyboard.press(" ")
        page.wait_for_selector("#scale button:enabled")
        page.keyboard.press(value)
    for button, place in (("#back", 2), ("#back", 1), ("#forward", 2), ("#forward", 3)):
        page.click(button)
        assert f"Clip {place} of" in page.inner_text("#place")
    ratings = saved_ratings(page)
    assert ratings[first] == 4 and sorted(ratings.values()) == [2, 4]


def test_a_clip_that_does_not_load_can_be_tried_again_or_passed(listening_test, opened):
    index = listening_test(slice(2))
    hidden = [file.rename(file.with_suffix(".away")) for file in list(index.parent.glob("*.wav"))]
    page = start(opened(index), "Ann")
    page.click("#forward")
    page.wait_for_selector("#broken")
    assert page.is_disabled("#scale button") and "Clip 2 of" in page.inner_text("#place")
    for file in hidden:
        file.rename(file.with_suffix(".wav"))
    page.click("#retry")
    given = {rate(page, 3): 3}
    assert "1 clip(s) are not rated" in page.inner_text("#place") and saved_ratings(page) == given


@pytest.mark.usefixtures("unrendered")
def test_from_the_listening_test_to_mos(reported, opened, cli):
    out = Path(shutil.copytree(reported, "out")).resolve()
    key = json.loads((out / "listen-key.json").read_text())
    page, orders = opened(out / "listen" / "index.html"), []
    for listener, bonus in (('=Ann "A", <b>', 1), ("Bo", 2)):
        start(page, listener)
        orders.append([rate(page, bonus + 2 * (key[clip_of(page)]["stage"] == "smooth")) for _ in key])
        download = saved(page)
        download.save_as(out / download.suggested_filename)
        with page.expect_navigation():
            page.click("#leave")
    assert orders[0] != orders[1] and sorted(orders[0]) == sorted(key)

    cli("report out").ok()
    assert "3.50" in opened(out / "report.html").locator("#mos ~ .scroll").inner_text()
    assert pd.read_csv(out / "mos.csv")["MOS multistage (mask)"].tolist() == [1.5, 1.5]
