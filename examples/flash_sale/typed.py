"""Reads a user id and a stock as people type and paste them. A `ValueError` says what is wrong."""

import re
import unicodedata

MOST_STOCK = 1_000_000
LONGEST_USER = 40

STOCK_RULE = f"The stock must be a whole number from 0 to {MOST_STOCK:,}."
USER_RULE = f"The user id must be 1 to {LONGEST_USER} printable characters."

# These reorder the text that follows them, such as the rest of a line in a terminal.
REORDERING = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
# Copying from a document or an address book brings these along, unseen.
INVISIBLE = "\u200b\u200e\u200f\u2060\ufeff" + REORDERING

SEPARATOR = "[, '\u2019\u066c]"
# 1000, 1,000 or India's 1,00,000. The last group has three digits, so 1,5 is not read as 15.
WHOLE_NUMBER = re.compile(
    rf"\+?(\d+|(?!0)\d{{1,3}}(?:{SEPARATOR}\d\d\d?)*{SEPARATOR}\d{{3}})(?:\.00?)?"
)


def read_user(text: str) -> str:
    """Keeps every kind of space, joiner and emoji, though `str.isprintable` refuses many."""
    user = trim(text)
    if len(user) > LONGEST_USER:
        raise ValueError(f"{USER_RULE} This one has {len(user):,}.")
    kinds = [unicodedata.category(character) for character in user]
    for character, kind in zip(user, kinds, strict=True):
        if kind in ("Cc", "Zl", "Zp") or character in REORDERING:
            code = f"U+{ord(character):04X}"
            raise ValueError(f"{USER_RULE} This one has the control character {code}.")
    if set(kinds) <= {"Zs", "Cf"}:
        raise ValueError(f"{USER_RULE} This one is blank.")
    return user


def read_stock(text: str) -> int:
    # NFKC gives the plain form of full-width signs and of spaces. It would also turn 10² into 102.
    text = "".join(c if c.isalnum() else unicodedata.normalize("NFKC", c) for c in trim(text))
    if len(text) > 20:
        raise ValueError(STOCK_RULE)
    if re.fullmatch(r"(?!0)\d{1,3}\.\d{3}", text):
        readings = f"{float(text):g} or {text.replace('.', '')}"
        raise ValueError(f"{text} could mean {readings}. Type the stock without the dot.")
    if re.fullmatch(r"\d{1,3}(\.\d{3}){2,}", text):
        return int(text.replace(".", ""))
    if match := WHOLE_NUMBER.fullmatch(text):
        return int(re.sub(SEPARATOR, "", match[1]))
    raise ValueError(STOCK_RULE)


def trim(text: str) -> str:
    blanks = {character for character in text if character.isspace()}
    return text.strip("".join(blanks) + INVISIBLE)
