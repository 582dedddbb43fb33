"""The flash-sale example's page, in Chromium."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from examples.flash_sale.shop import RUSH_LOCK, STOCK_LOCK, WAIT
from redlock_py import Client
from tests.conftest import require
from tests.examples.test_flash_sale_processes import PRODUCT, ShopProcess
from tests.support import eventually

pytestmark = pytest.mark.xdist_group("browser")

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

# Lets a test lose the replies to purchases, hold back that to a rush, and shorten the page's waits.
FAULTS = """
window.faults = { replies: 0, limit: Infinity, delay: 100 };
const [realFetch, realTimeout, realDelay] = [fetch, AbortSignal.timeout, setTimeout];
window.fetch = async (url, options) => {
  const response = await realFetch(url, options);
  if (url.endsWith("/purchases") && faults.replies-- > 0) throw new TypeError("Failed to fetch");
  if (url.endsWith("/rushes")) await faults.rushReply;
  return response;
};
AbortSignal.timeout = (ms) =>
  realTimeout.call(AbortSignal, ms < 60000 ? Math.min(ms, faults.limit) : ms);
window.setTimeout = (call) => realDelay(call, faults.delay);
"""

# A shop whose buyers stop between read and write until a file exists, so a rush lasts until then.
GATED_SHOP = """
import asyncio, os
from examples.flash_sale import __main__, purchase

async def prepare_order():
    while not os.path.exists({gate!r}):
        await asyncio.sleep(0.05)

purchase.prepare_order = prepare_order
__main__.main()
"""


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
        self.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": FAULTS})

    def __getitem__(self, name):
        return self.find_element(By.ID, name)

    def fill(self, name, *keys):
        self[name].clear()
        self[name].send_keys(*keys)

    def shows(self, name, text):
        eventually(lambda: text in self[name].text, 60)

    def reads(self, name, text):
        eventually(lambda: self[name].text == text, 60)

    def stop_timers(self):
        """No more polls or resends of the page's own. Returns once those already due have run."""
        self.execute_async_script("setTimeout(arguments[0]); faults.delay = 1e9")

    def click_at(self, name, when):
        """The click carries its own time, so a slow machine cannot stretch a double click."""
        eventually(self[name].is_enabled, 60)
        script = "arguments[0].scrollIntoView(); return arguments[0].getBoundingClientRect()"
        box = self.execute_script(script, self[name])
        click = {"x": box["x"] + 9, "y": box["y"] + 9, "button": "left", "clickCount": 1}
        for kind in ["mousePressed", "mouseReleased"]:
            event = {"type": kind, "timestamp": when, **click}
            self.execute_cdp_cmd("Input.dispatchMouseEvent", event)
        eventually(self[name].is_enabled, 60)

    def can_see(self, name):
        """Whether all of it is on the screen, with nothing over it."""
        script = """
        const { left, top, bottom } = arguments[0].getBoundingClientRect();
        const seen = (y) => arguments[0].contains(document.elementFromPoint(left + 20, y));
        return seen(top + 2) && seen(bottom - 2);
        """
        return self.execute_script(script, self[name])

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


@pytest.fixture(scope="module")
def elsewhere(shop):
    """Another visitor of the same shop."""
    with httpx.Client(base_url=shop.url + PRODUCT, timeout=60, trust_env=False) as web:
        yield web


@pytest.fixture
def page(browser, shop, elsewhere):
    elsewhere.delete("sale").raise_for_status()
    browser.get(shop.url)
    browser.shows("phase", "Not started")
    yield browser
    browser.execute_script("sessionStorage.clear()")
    browser.get("about:blank")


@pytest.fixture
def phone(page, cleanup):
    screen = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    cleanup.callback(page.execute_cdp_cmd, "Emulation.clearDeviceMetricsOverride", {})
    return page


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def visit(page, cleanup, gate):
    """Starts a shop with these arguments, and opens its page. If `gated`, buyers await `gate`."""

    def start(*arguments, gated=False):
        options = {"program": ("-c", GATED_SHOP.format(gate=str(gate)))} if gated else {}
        shop = cleanup.enter_context(ShopProcess(*arguments, **options))
        page.get(shop.address())
        eventually(lambda: page["phase"].text != "Loading", 60)
        return shop

    return start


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


def test_a_double_click_buys_one_and_a_later_click_buys_another(page):
    page.stock(5)
    began = time.time()
    for delay, sold in [(0, "1"), (0.15, "1"), (0.4, "1"), (1.2, "2")]:
        page.click_at("buy", began + delay)
        assert page["sold"].text == sold


def test_a_double_click_sets_the_stock_once(page, elsewhere):
    began = time.time()
    page.click_at("start", began)
    elsewhere.post("purchases", json={"user": "quick"}).raise_for_status()
    page.reads("sold", "1")
    page.click_at("start", began + 0.2)
    assert page["sold"].text == "1"


def test_holding_enter_down_buys_one(page):
    page.stock(5)
    page["user"].click()
    began = time.time()
    for repeat in [False, True]:
        enter = {"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13}
        timing = {"autoRepeat": repeat, "timestamp": began + repeat}
        page.execute_cdp_cmd("Input.dispatchKeyEvent", enter | timing)
        eventually(page["buy"].is_enabled, 60)
        assert page["sold"].text == "1"


@pytest.mark.parametrize("reload", [False, True])
def test_a_purchase_whose_reply_was_lost_settles_itself_as_one_sale(page, reload):
    page.stock(5)
    page.execute_script("faults.replies = Infinity")
    page["buy"].click()
    page.shows("buy-answer", "not yet known whether")
    if reload:
        page.refresh()
    page.execute_script("faults.replies = 0")
    page.shows("buy-answer", "Bought one, which leaves 4.")
    assert page["sold"].text == "1"


@pytest.mark.parametrize(("user", "sold"), [("user-1", "1"), ("user-2", "2")])
def test_buying_after_a_lost_reply_is_a_new_order_only_for_another_user(page, user, sold):
    page.stock(5)
    page.stop_timers()
    page.execute_script("faults.replies = 1")
    page.click_at("buy", time.time())
    page.shows("buy-answer", "not yet known whether")
    page.fill("user", user)
    page.click_at("buy", time.time() + 1)
    page.shows("buy-answer", f"{user}: Bought one")
    assert page["sold"].text == sold


def test_a_reset_just_after_a_purchase_removes_its_answer(page, elsewhere):
    page.stock(5)
    page.stop_timers()
    page.click_at("buy", time.time())
    page.shows("buy-answer", "Bought one")
    elsewhere.delete("sale").raise_for_status()
    page.click_at("reset", time.time())  # With its timers stopped, only a press makes it poll.
    assert (page["phase"].text, page["buy-answer"].text) == ("Not started", "")


def test_a_frozen_shop_is_reported_and_the_purchase_is_settled_when_it_thaws(page, shop):
    page.stock(5)
    shop.send_signal(signal.SIGSTOP)
    try:
        page.execute_script("faults.limit = 300")
        page["buy"].click()
        page.shows("buy-answer", "not yet known whether")
        page.shows("trouble", "The shop does not answer.")
        assert page["buy"].is_enabled()
        assert float(page["phase"].value_of_css_property("opacity")) < 1
        page.execute_script("faults.limit = Infinity")
    finally:
        shop.send_signal(signal.SIGCONT)
    page.shows("buy-answer", "Bought one, which leaves 4.")
    assert (page["sold"].text, page["trouble"].text) == ("1", "")


def test_a_rush_stops_waiting_for_a_frozen_shop(browser):
    with ShopProcess() as shop:
        browser.get(shop.address())
        browser.shows("phase", "Not started")
        shop.send_signal(signal.SIGSTOP)
        browser.execute_script("faults.limit = 300")
        browser["rush-on"].click()
        browser.shows("rush-answer", "The shop does not answer.")
        assert browser["rush-on"].is_enabled()
        browser.get("about:blank")


def test_an_answer_goes_when_the_sale_no_longer_bears_it_out(page, elsewhere):
    page["reset"].click()
    page.shows("sale-answer", "before the sale")
    page.fill("user", "early", Keys.ENTER)
    page.shows("buy-answer", "has not started")
    elsewhere.put("sale", json={"stock": 9})
    page.reads("sale-answer", "")
    page.reads("buy-answer", "")

    page.stock(2)
    page.fill("user", "lucky", Keys.ENTER)
    page.shows("buy-answer", "leaves 1")
    assert page["sale-answer"].text == ""
    elsewhere.post("purchases", json={"user": "other"})
    page.reads("buy-answer", "lucky: Bought one.")
    elsewhere.put("sale", json={"stock": 0})
    page.reads("buy-answer", "")

    page.fill("user", "late", Keys.ENTER)
    page.shows("buy-answer", "Sold out")
    elsewhere.put("sale", json={"stock": 9})
    page.reads("buy-answer", "")


def test_a_complaint_goes_when_its_field_is_corrected(page):
    page.fill("stock", "5x", Keys.ENTER)
    page["rush-on"].click()
    for output in ["sale-answer", "rush-answer"]:
        page.shows(output, "whole number")
    page["stock"].send_keys(Keys.BACKSPACE)
    assert page["sale-answer"].text == page["rush-answer"].text == ""


def test_the_news_of_a_rush_or_an_outage_goes_when_it_is_over(browser, start_server):
    server = start_server()
    with ShopProcess("--url", server.url) as shop:
        browser.get(shop.address())
        with Client(server.url) as client, client.rw_lock(RUSH_LOCK).write:
            browser["start"].click()
            browser.shows("sale-answer", "A rush is running")
        browser.reads("sale-answer", "A rush was running, so nothing was changed.")

        server.kill()
        browser["reset"].click()
        browser["buy"].click()
        browser.shows("sale-answer", "Redis is unavailable")
        browser.shows("buy-answer", "not yet known whether")
        server.start()
        browser.shows("sale-answer", "may not have gone through")
        browser.shows("buy-answer", "has not started")
        assert "Redis is unavailable" not in browser.find_element(By.TAG_NAME, "body").text
        browser.get("about:blank")


def test_the_fields_take_what_people_type(page):
    page.stock("1,000")
    page.fill("product", "\uff11\uff10\uff10\uff11\u3000")
    page.fill("user", "山田\u3000太郎", Keys.ENTER)
    page.shows("buy-answer", "leaves 999")


def test_a_product_that_makes_no_address_is_explained(page):
    for typed, expected in [
        ("", "Type a product"),
        ("10/01", "no such product"),
        (" ", "Type a product"),
        (".", "no such product"),
    ]:
        page.fill("product", typed, Keys.ENTER)
        page.shows("buy-answer", expected)


@pytest.mark.parametrize("width", [320, 710, 1024])
def test_the_largest_stock_fits_its_field(page, cleanup, width):
    screen = {"width": width, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    cleanup.callback(page.execute_cdp_cmd, "Emulation.clearDeviceMetricsOverride", {})
    page.fill("stock", "1,000,000")
    assert page["stock"].get_property("scrollWidth") == page["stock"].get_property("clientWidth")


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
    time.sleep(0.5)  # Any sooner would be a double press.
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

    page.stock(5)
    assert page["rush-answer"].text == ""


@pytest.mark.usefixtures("phone")
def test_the_page_fits_a_phone(page):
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
            assert len(browser.find_elements(By.CSS_SELECTOR, "#next bdi")) == 2
        for waiter in waiters:
            waiter.result()
        browser.shows("holder", "Nobody")
    browser.shows("trouble", "The shop does not answer.")
    browser.get("about:blank")


@pytest.mark.parametrize("reload", [False, True])
def test_each_buyer_in_an_outage_gets_an_item_and_an_answer(page, visit, start_server, reload):
    server = start_server("appendonly yes", "appendfsync always")
    visit("--url", server.url)
    page.stock(5)
    server.kill()
    for user in ["alice", "bob"]:
        page.fill("user", user, Keys.ENTER)
        page.shows("buy-answer", f"{user}: It is not yet known")
    if reload:
        page.refresh()
    server.start()
    for user in ["alice", "bob"]:
        page.shows("buy-answer", f"{user}: Bought one")
    page.reads("sold", "2")


def test_a_buyer_can_order_while_another_waits_for_an_answer(page, visit, gate):
    visit(gated=True)
    page.stock(5)
    page.fill("user", "alice", Keys.ENTER)
    page.shows("holder", "alice")
    page.fill("user", "bob", Keys.ENTER)
    page.shows("buy-answer", "bob: ")
    gate.touch()
    page.shows("buy-answer", "alice: Bought one")
    assert "bob: " in page["buy-answer"].text


@pytest.mark.parametrize("user", ["\u05d3\u05df 7", "<b>x</b>"])
def test_a_refusal_names_its_buyer_as_isolated_text(page, user):
    page.fill("user", user, Keys.ENTER)
    page.reads("buy-answer", f"{user}: The sale has not started yet.")
    assert page["buy-answer"].find_element(By.TAG_NAME, "bdi").text == user


@pytest.mark.parametrize("top", [0, 595])
@pytest.mark.parametrize(
    ("button", "output"),
    [
        ("start", "sale-answer"),
        ("buy", "buy-answer"),
        ("rush-off", "rush-answer"),
        ("rush-on", "rush-answer"),
    ],
)
def test_a_phone_shows_the_answer_to_a_button_at_its_edge(phone, button, output, top):
    phone.fill("stock", "many")
    phone.fill("user", " ")
    scroll = "scrollBy(0, arguments[0].getBoundingClientRect().top - arguments[1])"
    phone.execute_script(scroll, phone[button], top)
    phone[button].click()
    phone.shows(output, "must be")
    assert phone.can_see(output)


def test_a_phone_shows_trouble_however_far_it_has_scrolled(phone, visit):
    shop = visit()
    phone.execute_script("scrollTo(0, 700)")
    shop.kill()
    phone.shows("trouble", "The shop does not answer.")
    assert phone.can_see("trouble")


def test_no_advice_outlives_a_busy_lock_and_a_new_sale_removes_the_news(page, visit, server):
    visit("--url", server.url)
    with Client(server.url) as client, client.lock(STOCK_LOCK):
        page["buy"].click()
        page["rush-on"].click()
        for output in ["buy-answer", "rush-answer"]:
            page.shows(output, "was busy")
    page.shows("holder", "Nobody")
    assert "again" not in page["buy-answer"].text + page["rush-answer"].text
    page.stock(5)
    assert page["buy-answer"].text == page["rush-answer"].text == ""


def test_a_rush_is_followed_to_its_end_after_a_reload(page, visit, gate):
    visit(gated=True)
    page["rush-on"].click()
    page.shows("holder", "buyer-")
    page.refresh()
    page.shows("rush-answer", "A rush is running")
    gate.touch()
    page.reads("rush-answer", "Sold out exactly, with the lock on.")


def test_a_rush_is_followed_to_its_end_after_the_shop_was_slow_to_answer(page, visit, gate):
    shop = visit(gated=True)
    page["rush-on"].click()
    page.shows("holder", "buyer-")
    page.execute_script("faults.limit = 300")
    shop.send_signal(signal.SIGSTOP)
    page.shows("trouble", "The shop does not answer.")
    page.execute_script("faults.limit = Infinity")
    shop.send_signal(signal.SIGCONT)
    gate.touch()
    page.reads("rush-answer", "Sold out exactly, with the lock on.")


def test_the_buyers_of_a_slow_rush_keep_their_places_in_the_queue(page, visit, gate):
    visit(gated=True)
    page["rush-on"].click()
    page.shows("holder", "buyer-")
    time.sleep(WAIT + 2)  # A lone buyer would have given up by now.
    assert page["results"].text == ""
    page.reads("waiting", "199 waiting")


def test_a_rush_whose_shop_has_died_is_not_said_to_be_running(page, visit, start_server):
    server = start_server()
    doomed = visit("--url", server.url, gated=True)
    page["rush-on"].click()
    page.shows("holder", "buyer-")
    page.refresh()
    page["start"].click()
    page.shows("sale-answer", "A rush is running")
    doomed.kill()
    page.shows("trouble", "The shop does not answer.")
    assert "is running" not in page.find_element(By.TAG_NAME, "body").text


def test_another_shop_sees_a_rush_and_is_soon_free_when_it_dies(page, visit, start_server):
    server = start_server()
    doomed = visit("--url", server.url, gated=True)
    page["rush-on"].click()
    page.shows("holder", "buyer-")
    visit("--url", server.url)
    page.shows("rush-answer", "A rush is running")
    with Client(server.url) as client:
        for name in [RUSH_LOCK, STOCK_LOCK]:
            assert client.inspect(name).holders[0].lease_left <= 5
    doomed.kill()
    page.reads("rush-answer", "The rush stopped before it finished.")
    page.stock(5)


def test_a_restock_is_not_mistaken_for_a_rush(page, visit, server):
    visit("--url", server.url)
    with Client(server.url) as client, client.rw_lock(RUSH_LOCK).read:
        page["rush-on"].click()
        page.shows("rush-answer", "The shop was busy")


def test_a_rush_gives_its_verdict_only_when_its_buttons_work_again(page, visit, gate):
    visit(gated=True)
    page.execute_script("faults.rushReply = new Promise((resolve) => (faults.deliver = resolve))")
    page["rush-on"].click()
    page.shows("holder", "buyer-")
    gate.touch()
    page.shows("report-on", "Sold out exactly")
    page.execute_async_script("setTimeout(arguments[0], 0)")
    assert "Sold out" not in page["rush-answer"].text
    page.execute_script("faults.deliver()")
    page.shows("rush-answer", "Sold out exactly")
    assert page["rush-off"].is_enabled()
