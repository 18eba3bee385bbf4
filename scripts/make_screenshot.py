"""Run the README's study on a folder of speech, and save the top of its report as docs/report.png.

Run it as ``python -m scripts.make_screenshot SPEECH [FOLDER]``. It needs the test extra, Chromium and its
driver. The study is kept in FOLDER, so that a second picture computes nothing.
"""

import io
import sys
from pathlib import Path

from PIL import Image

from scripts.make_first_study import ROOT, commands, run
from tests.analysis.browser import Browser

WIDTH = 1100  # in CSS pixels: the figure and the table stand side by side
SCALE = 1.5


def main(speech: str, folder: str = "runs/screenshot") -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for words in commands(ROOT / "README.md"):
        run([word.replace("my_speech", str(Path(speech).resolve())) for word in words], folder)

    browser = Browser("chromium", Path(folder))
    try:
        browser.open(Path(folder, "runs", "array", "report.html").resolve())
        screen = {"width": WIDTH, "height": 1400, "deviceScaleFactor": SCALE, "mobile": False}
        browser.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.run("document.documentElement.style.overflow = 'hidden'")  # no scroll bar
        bottom = browser.run("return document.querySelector('.side-by-side').getBoundingClientRect().bottom")
        picture = Image.open(io.BytesIO(browser.driver.get_screenshot_as_png())).convert("RGB")
    finally:
        browser.driver.quit()
    picture.crop((0, 0, picture.width, round((bottom + 12) * SCALE))).save(ROOT / "docs" / "report.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
