"""The flash-sale example takes user ids and stock as people type and paste them."""

import asyncio

from tests.examples.test_flash_sale import on_a_loop, told, visiting

NAMES = [
    "山田\u3000太郎",
    "Jean\u00a0Dupont",
    "M.\u202fDupont",
    "علی\u200cقلی",
    "ශ්\u200dරී",
    "अवन्\u200d",
    "👩\u200d💻",
    "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
    "\U0001fae9",  # An emoji that is newer than some Pythons' Unicode tables.
    "Hof\u00admann",
    "דנה\u200f 2",
]


@on_a_loop
async def test_names_with_any_space_joiner_or_emoji_buy_and_are_kept_as_typed():
    async with visiting() as web:
        await web.stock(50)
        for name in NAMES:
            assert told(await web.buy(name)) == (200, "bought"), ascii(name)
        assert [each["user"] for each in (await web.state())["results"]] == NAMES[::-1]


@on_a_loop
async def test_blanks_and_invisible_marks_pasted_around_a_name_are_dropped():
    async with visiting() as web:
        for name in ["\u3000Ann\u00a0", "\ufeffAnn\u200b", "\u202aAnn\u202c \t"]:
            assert told(await web.buy(name)) == (409, "not_started")
        assert [each["user"] for each in (await web.state())["results"]] == ["Ann"] * 3


@on_a_loop
async def test_a_refused_user_id_is_told_the_cause():
    async with visiting() as web:
        for name, cause in [
            ("a\tb", "control character U+0009"),
            ("a\x1b[2Jb", "control character U+001B"),
            ("a\u2028b", "control character U+2028"),
            ("a\u202eb", "control character U+202E"),
            ("\u200d \u200c", "is blank"),
            ("x" * 41, "has 41"),
        ]:
            response = await web.buy(name)
            assert told(response) == (422, "invalid")
            assert cause in response.json()["message"]


@on_a_loop
async def test_stock_is_read_with_separators_and_in_any_digits():
    spellings = {
        1000: ["1,000", " 1 000 ", "1\u202f000", "1'000", "1\u2019000", "+1000", "1,000.00"],
        2000: ["\uff12\uff0c\uff10\uff10\uff10", "\u0662\u066c\u0660\u0660\u0660", "\u200e2000"],
        100_000: ["1,00,000"],
        1_000_000: ["1,000,000", "1.000.000"],
    }
    async with visiting() as web:
        for number, texts in spellings.items():
            for text in texts:
                assert told(await web.stock(text)) == (200, "started"), ascii(text)
                assert (await web.state())["sale"]["offered"] == number


@on_a_loop
async def test_stock_that_could_be_misread_is_refused():
    async with visiting() as web:
        for text in ["1,5", "1,00", "0,500", "1 2", "1.5", "10²", "1e3", "1,000,001", "9" * 5000]:
            for response in await asyncio.gather(web.stock(text), web.rush(stock=text)):
                assert told(response) == (422, "invalid"), text
                assert "whole number from 0" in response.json()["message"]
        assert "1.000 could mean 1 or 1000" in (await web.stock("1.000")).json()["message"]
        assert (await web.state())["sale"] is None
