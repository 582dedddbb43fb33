"""The flash-sale example's page, in Chromium."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from examples.flash_sale.shop import STOCK_LOCK
from redlock_py import Client
from tests.conftest import require
from tests.examples.test_flash_sale_processes import PRODUCT, ShopProcess
from tests.support import eventually

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class Page(webdriver.Chrome):
    def __init__(self, profile):
        browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
        require(browser and driver, "no Chromium: apt install chromium chromium-driver")
        options = webdriver.ChromeOptions()
        options.binary_location = browser
        sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
        for flag in [*FLAGS, *sandbox, f"--user-data-dir={profile}"]:
            options.add_argument(flag)
        # Its first tab is then blank, instead of a search engine's page.
        options.add_experimental_option(
            "prefs", {"session": {"restore_on_startup": 4, "startup_urls": ["about:blank"]}}
        )
        super().__init__(options, webdriver.ChromeService(driver))

    def __getitem__(self, name):
        return self.find_element(By.ID, name)

    def fill(self, name, *keys):
        self[name].clear()
        self[name].send_keys(*keys)

    def shows(self, name, text):
        eventually(lambda: text in self[name].text, 60)

    def stock(self, stock):
        self.fill("stock", str(stock), Keys.ENTER)
        self.shows("sale-answer", f"{stock} in stock")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Page(tmp_path_factory.mktemp("chromium")) as page:
        yield page


@pytest.fixture(scope="module")
def shop():
    with ShopProcess() as shop:
        shop.url = shop.address()
        yield shop


@pytest.fixture
def page(browser, shop):
    httpx.delete(f"{shop.url}{PRODUCT}/sale", timeout=60, trust_env=False).raise_for_status()
    browser.get(shop.url)
    browser.shows("phase", "Not started")
    yield browser
    browser.get("about:blank")


def test_the_buy_button_is_disabled_while_a_purchase_runs(page, shop):
    page.stock(5)
    shop.send_signal(signal.SIGSTOP)
    try:
        page["buy"].click()
        assert not page["buy"].is_enabled()
        page["user"].send_keys(Keys.ENTER)
    finally:
        shop.send_signal(signal.SIGCONT)
    page.shows("buy-answer", "Bought one, which leaves 4.")
    assert page["buy"].is_enabled()
    assert (page["stock-left"].text, page["sold"].text) == ("4", "1")


def test_a_user_id_with_markup_stays_text(page):
    page.stock(5)
    page.fill("user", "<b>x</b>", Keys.ENTER)
    page.shows("results", "<b>x</b>")
    assert page.find_elements(By.TAG_NAME, "b") == []


def test_each_refusal_is_explained(page):
    for name, typed, output, expected in [
        ("user", "user-1", "buy-answer", "has not started"),
        ("stock", "-3", "sale-answer", "whole number from 0"),
        ("stock", "0", "sale-answer", "0 in stock"),
        ("stock", "", "sale-answer", "whole number from 0"),
        ("user", "user-1", "buy-answer", "Sold out"),
        ("user", "", "buy-answer", "user id must be"),
        ("product", "1002", "buy-answer", "no such product"),
    ]:
        page.fill(name, typed, Keys.ENTER)
        page.shows(output, expected)


def test_the_keyboard_alone_can_buy_and_keeps_its_place(page):
    def press(*keys):
        webdriver.ActionChains(page).send_keys(*keys).perform()

    press(Keys.TAB, Keys.ENTER)
    page.shows("sale-answer", "100 in stock")
    press(Keys.TAB * 5, Keys.SPACE)
    page.shows("buy-answer", "leaves 99")
    press(Keys.SPACE)
    page.shows("buy-answer", "leaves 98")


def test_a_rush_oversells_with_the_lock_off_and_sells_out_exactly_with_it_on(page):
    page["rush-off"].click()
    page.shows("rush-answer", "Oversold by")
    oversold = int(page["sold"].text) - 100
    assert oversold > 0

    page["rush-on"].click()
    page.shows("rush-answer", "with the lock on.")
    assert "Sold out exactly\n100 sold of 100; the stock reads 0" in page["report-on"].text
    assert f"Oversold by {oversold}\n" in page["report-off"].text
    assert len(page.find_elements(By.CSS_SELECTOR, "#results li")) == 20


def test_the_page_fits_a_phone(page, cleanup):
    phone = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    cleanup.callback(page.execute_cdp_cmd, "Emulation.clearDeviceMetricsOverride", {})
    page.fill("user", "W" * 40, Keys.ENTER)
    page.shows("results", "W" * 40)
    assert page.execute_script("return document.documentElement.scrollWidth") == 320


def test_the_picture_follows_another_process_and_says_when_the_shop_is_gone(browser, server):
    with ShopProcess("--url", server.url) as shop, Client(server.url) as client:
        browser.get(shop.address())
        lock = client.lock(STOCK_LOCK)

        def wait_in_line():
            with lock:
                pass

        with ThreadPoolExecutor(2) as pool, lock as hold:
            waiters = [pool.submit(wait_in_line) for _ in range(2)]
            browser.shows("waiting", "2 waiting")
            assert f"pid {os.getpid()} · token {hold.token}" in browser["hold"].text
            assert len(browser.find_elements(By.CSS_SELECTOR, "#queue .waiter")) == 2
        for waiter in waiters:
            waiter.result()
        browser.shows("holder", "Nobody")
    browser.shows("trouble", "The shop does not answer.")
    browser.get("about:blank")
