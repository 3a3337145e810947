"""A headless Chromium on the console of a broker."""

import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By

from harness.process import wait_for

FLAGS = [
    "--headless",
    # Its sandbox does not start as root.
    "--no-sandbox",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,900",
]
# Refused requests, and the notice that some headers count only over HTTPS.
EXPECTED_SOURCES = {"network", "other"}


class Page:
    def __init__(self, driver: webdriver.Chrome) -> None:
        self.driver = driver

    def open(self, url: str) -> None:
        self.driver.get("about:blank")
        self.driver.get(url)

    def texts(self, selector: str) -> list[str]:
        script = "return [...document.querySelectorAll(arguments[0])].map((it) => it.textContent)"
        return self.driver.execute_script(script, selector)

    def expect(self, selector: str, texts: list[str]) -> None:
        wait_for(lambda: self.texts(selector) == texts, f"{texts} in {selector}")

    def expect_words(self, words: str, selector: str = "body") -> None:
        wait_for(lambda: words in "".join(self.texts(selector)), f"{words!r} in {selector}")

    def find(self, selector: str):
        return wait_for(lambda: self.driver.find_elements(By.CSS_SELECTOR, selector), selector)[0]

    def click(self, text: str) -> None:
        """Clicks the link, button or label with this text."""
        path = f"//*[self::a or self::button or self::label][normalize-space() = '{text}']"

        def attempt() -> bool:
            try:
                self.driver.find_elements(By.XPATH, path)[0].click()
            except (IndexError, StaleElementReferenceException):
                return False
            return True

        wait_for(attempt, f"{text!r} to click")


@pytest.fixture(scope="session")
def chromium():
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    # Given no paths, Selenium would download both.
    assert browser, "install Debian's chromium"
    assert driver, "install Debian's chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in FLAGS:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield running


@pytest.fixture
def page(chromium):
    """Fails the test on a script's error, or on anything that the content security policy had to block."""
    yield Page(chromium)
    chromium.get("about:blank")
    assert [entry for entry in chromium.get_log("browser") if entry["source"] not in EXPECTED_SOURCES] == []
