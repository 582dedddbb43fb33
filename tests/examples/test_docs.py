import re
import subprocess
import sys

import pytest

from tests.support.docs import PAGES, ROOT, examples, file_name

WITH_PROGRAMS = [page for page in PAGES if not all(map(file_name, examples(page, "")))]


@pytest.mark.parametrize("page", WITH_PROGRAMS, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, server, nodes):
    source = "\n".join(examples(page, server.url, [node.url for node in nodes]))
    assert ":6379" not in source
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_every_recipe_is_run_in_its_host():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/examples/test_*.py"))
    for example in examples(ROOT / "docs/recipes.md", ""):
        module = file_name(example).removesuffix(".py")
        assert re.search(rf"\b{module}(\.py|:app)\b|(-A|import) {module}\b", tests), module


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
