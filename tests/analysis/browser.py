"""A few plain verbs over Selenium, for pages that are opened from disk."""

import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

QUIET = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]


def _program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(
        f"there is no {names[0]} on PATH"
    )


def _chromium(downloads):
    options = webdriver.ChromeOptions()
    options.binary_location = _program("chromium")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for argument in ["--headless", "--autoplay-policy=no-user-gesture-required", *QUIET, *as_root]:
        options.add_argument(argument)
    several = {"profile.default_content_setting_values.automatic_downloads": 1}
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads), **several})
    return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver")))


def _firefox(downloads):
    options = webdriver.FirefoxOptions()
    options.binary_location = _program("firefox", "firefox-esr")
    options.add_argument("--headless")
    options.preferences.update(
        {
            "media.autoplay.default": 0,
            "browser.download.folderList": 2,
            "browser.download.dir": str(downloads),
        }
    )
    return webdriver.Firefox(options, webdriver.FirefoxService(_program("geckodriver")))


class Browser:
    def __init__(self, name, downloads):
        self.driver, self.downloads = {"chromium": _chromium, "firefox": _firefox}[name](downloads), downloads

    def open(self, path):
        """In a new tab, which it returns."""
        self.driver.switch_to.new_window("tab")
        self.driver.get(Path(path).as_uri())
        self.run("window.errors = []; addEventListener('error', (event) => errors.push(event.message))")
        return self.driver.current_window_handle

    def close_tabs(self):
        first, *others = self.driver.window_handles
        for tab in others:
            self.driver.switch_to.window(tab)
            assert not self.run("return window.errors")
            self.driver.close()
        self.driver.switch_to.window(first)

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def __getitem__(self, selector):
        return self.driver.find_element("css selector", selector)

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def press(self, key):
        webdriver.ActionChains(self.driver, duration=0).send_keys(key).perform()

    def wait_for(self, condition):
        return WebDriverWait(self.driver, 20, poll_frequency=0.02).until(lambda _: condition())

    def download(self, selector):
        """The file that a click saves."""
        before = set(self.downloads.iterdir())
        self[selector].click()

        def finished():
            new = set(self.downloads.iterdir()) - before
            whole = [file for file in new if file.suffix in (".csv", ".tex") and file.stat().st_size]
            return len(whole) == len(new) == 1 and whole[0]

        return self.wait_for(finished)
