"""The Python examples in the docs, pointed at a test's own server."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]


def examples(page, url, quorum_urls=()):
    text = page.read_text().replace("redis://localhost:6379/0", url)
    for host, node in zip("abc", quorum_urls, strict=False):
        text = text.replace(f"redis://{host}:6379", node)
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def file_name(example):
    """A recipe is a file of its own, named in its first line. test_hosts.py runs those."""
    found = re.match(r"# (\w+\.py)\n", example)
    return found and found[1]


def acl_rule(*extras):
    """The least rule in the docs, with the additions that they give for each of `extras`."""
    page = (ROOT / "docs/operations.md").read_text()
    words = re.search(r"ACL SETUSER app on >secret (.*?)```", page, re.DOTALL)[1].split()
    for extra in extras:
        words += re.search(rf"^\| {extra}.*`(.*)` \|$", page, re.MULTILINE)[1].split()
    return " ".join(words).replace("\\|", "|")
