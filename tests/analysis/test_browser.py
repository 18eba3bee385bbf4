"""The report and the listening test, opened from disk in each browser that is installed."""

import json
import shutil
from pathlib import Path
from urllib.request import urlopen

import pandas as pd
import pytest
from selenium.webdriver import Keys

from gpusep.analysis.pages import write_page
from gpusep.cli.main import run_command
from tests.analysis.browser import Browser

PHONE = 360  # pixels across
ORDER = "return window.eval('order')"
PLAY = """const clip = document.querySelector("audio");
clip.playbackRate = 8;
return new Promise((done) => { clip.addEventListener("ended", () => done()); clip.play(); })"""


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def started(request, tmp_path_factory):
    browser = Browser(request.param, tmp_path_factory.mktemp("downloads"))
    browser.driver.set_window_size(1280, 900)
    yield browser
    browser.driver.quit()


@pytest.fixture
def page(started):
    yield started
    started.close_tabs()


@pytest.fixture(scope="module")
def reported(finished, tmp_path_factory):
    out = Path(shutil.copytree(finished, tmp_path_factory.mktemp("reported") / "out"))
    assert run_command(["report", str(out)]) == 0 == run_command(["listen", str(out)])
    return out


@pytest.fixture
def listening_test(reported, tmp_path):
    """Writes a test of some of the clips, always at the same address."""
    site = Path(shutil.copytree(reported / "listen", tmp_path / "listen"))

    def write(some):
        write_page(
            "listen.html", site / "index.html", stimuli=sorted(f.stem for f in site.glob("*.wav"))[some]
        )
        return site / "index.html"

    return write


def start(page, listener):
    page.run("document.querySelector('audio').muted = true")  # which needs no sound device
    page["#listener"].clear()
    page["#listener"].send_keys(listener, Keys.ENTER)


def clip_of(page):
    return page["audio"].get_dom_attribute("src").removesuffix(".wav")


def rate(page, value):
    """Returns the clip that was rated."""
    clip = clip_of(page)
    page.run(PLAY)
    page.press(str(value))
    return clip


def saved_ratings(page):
    return pd.read_csv(page.download("#save"), index_col="stimulus")["rating"].to_dict()


def test_the_report_sent_alone_answers_on_its_first_screen_and_keeps_its_downloads(reported, page, tmp_path):
    page.open(shutil.copy(reported / "report.html", tmp_path))
    assert "SDR" in page["#answer"].text and "cell" not in page["#findings"].text
    for box in (page[first].rect for first in ("#answer", "#findings img", "#paper_table table")):
        assert box["y"] + box["height"] < 720
    links = page.run("return [...document.querySelectorAll('a[download]')].map((a) => [a.download, a.href])")
    assert len(links) > 20
    for name, uri in links:
        beside = next(file for file in (reported / name, reported / "figures" / name) if file.exists())
        assert uri.startswith("data:") and urlopen(uri).read() == beside.read_bytes()
    assert page.download("#paper_table a").read_bytes() == (reported / "paper_table.csv").read_bytes()


def test_its_figures_can_be_read_on_a_phone(reported, page, tmp_path):
    shutil.copy(reported / "report.html", tmp_path)
    (tmp_path / "phone.html").write_text(f"<iframe src=report.html width={PHONE} height=700></iframe>")
    page.open(tmp_path / "phone.html")  # no window is that narrow
    page.driver.switch_to.frame(0)
    assert page.run("return document.documentElement.scrollWidth") <= PHONE
    for image in page.all(".across img"):
        inches = float(page.run("return arguments[0].style.getPropertyValue('--inches')", image))
        assert image.get_property("naturalWidth") > image.rect["width"] > 70 * inches  # 9 points are 9 pixels
    assert page["#findings img"].rect["width"] < PHONE


def test_each_example_has_its_mixture_references_and_every_method_and_one_plays_at_a_time(reported, page):
    page.open(reported / "report.html")
    assert len(page.all("details")) == 2
    for number in (1, 2):
        headings = page.all(f"details:nth-of-type({number}) h4")
        mixture, references, *rest = (heading.get_property("textContent") for heading in headings)
        assert (mixture, references) == ("The mixture", "The clean references")
        assert {"auxiva", "multistage"} <= {title.partition(": SDR")[0] for title in rest}
    clips = page.all("audio")[:3]
    for clip in clips:
        page.run("arguments[0].loop = arguments[0].muted = true; return arguments[0].play()", clip)
    assert [clip.get_property("paused") for clip in clips] == [True, True, False]
    assert clips[2].get_property("duration") == pytest.approx(1, abs=0.01)


def test_an_older_tab_erases_nothing_and_another_study_is_not_saved_with_this_one(listening_test, page):
    older = page.open(listening_test(slice(3)))
    start(page, "Ann")
    page.open(listening_test(slice(3)))
    start(page, "ann")
    given = {rate(page, 1): 1, rate(page, 2): 2}
    page.driver.switch_to.window(older)
    page.wait_for(lambda: page["progress"].get_property("value") == 2)
    given[rate(page, 3)] = 3
    assert saved_ratings(page) == given and sorted(given.values()) == [2, 3]

    page.open(listening_test(slice(3, 5)))
    start(page, "Ann")
    own = {rate(page, 5): 5}
    assert saved_ratings(page) == own
    page.driver.switch_to.window(older)
    assert saved_ratings(page) == given


def test_nobody_goes_on_as_another_listener_unawares(listening_test, page):
    page.open(listening_test(slice(12)))
    start(page, "Ann")
    rate(page, 4)
    hers = page.run(ORDER)
    page.driver.refresh()
    assert not page["#test"].is_displayed() and "Ann has rated 1 of these 12" in page["#known"].text
    start(page, "ANN")
    assert not page["#test"].is_displayed()
    start(page, "Bo")
    assert "Clip 1 of" in page["#place"].text and page["#who"].text == "Bo"
    assert page.run(ORDER) != hers
    page.driver.refresh()
    start(page, "Ann")
    page["#resume"].click()
    assert "Clip 2 of" in page["#place"].text and page.run(ORDER) == hers


def test_by_keyboard_a_clip_is_rated_only_once_heard_and_back_has_its_forward(listening_test, page):
    page.open(listening_test(slice(3)))
    start(page, "Ann")
    first = clip_of(page)
    page.wait_for(lambda: page["audio"].get_property("readyState") > 1)
    page.run("document.querySelector('audio').currentTime = 0.8")
    rate(page, 5)
    assert (
        clip_of(page) == first
        and not page["#scale button"].is_enabled()
        and not page["#forward"].is_enabled()
    )
    for value in "42":
        assert page.driver.switch_to.active_element == page["audio"]
        page.wait_for(lambda: page["audio"].get_property("readyState") > 1)
        page.press(" ")
        page.wait_for(page["#scale button"].is_enabled)
        page.press(value)
    for button, place in (("#back", 2), ("#back", 1), ("#forward", 2), ("#forward", 3)):
        page[button].click()
        assert f"Clip {place} of" in page["#place"].text
    ratings = saved_ratings(page)
    assert ratings[first] == 4 and sorted(ratings.values()) == [2, 4]


def test_a_clip_that_does_not_load_can_be_tried_again_or_passed(listening_test, page):
    index = listening_test(slice(2))
    hidden = [file.rename(file.with_suffix(".away")) for file in list(index.parent.glob("*.wav"))]
    page.open(index)
    start(page, "Ann")
    page.wait_for(page["#forward"].is_enabled)
    page["#forward"].click()
    page.wait_for(page["#broken"].is_displayed)
    assert not page["#scale button"].is_enabled() and "Clip 2 of" in page["#place"].text
    for file in hidden:
        file.rename(file.with_suffix(".wav"))
    page["#retry"].click()
    given = {rate(page, 3): 3}
    assert "1 clip(s) are not rated" in page["#place"].text and saved_ratings(page) == given


@pytest.mark.usefixtures("unrendered")
def test_from_the_listening_test_to_mos(reported, page, cli):
    out = Path(shutil.copytree(reported, "out")).resolve()
    key, orders = json.loads((out / "listen-key.json").read_text()), []
    some = [name for name, clip in key.items() if clip["source"] == 0]
    write_page("listen.html", out / "listen/index.html", stimuli=some)
    page.open(out / "listen/index.html")
    for listener, bonus in (('=Ann "A", <b>', 1), ("Bo", 2)):
        start(page, listener)
        orders.append([rate(page, bonus + 2 * (key[clip_of(page)]["stage"] == "smooth")) for _ in some])
        shutil.copy(page.download("#save"), out)
        page["#leave"].click()
        page.wait_for(lambda: page.run("return document.querySelector('#test')?.hidden"))
    assert sorted(orders[0]) == sorted(orders[1]) == sorted(some)

    cli("report out").ok()
    page.open(out / "report.html")
    assert "3.50" in page["#mos ~ .scroll"].text
    assert pd.read_csv(out / "mos.csv")["MOS multistage (mask)"].tolist() == [1.5, 1.5]
