"""Runs mypy on the docs' examples. Their asserts are made plain calls, so none narrows a type."""

import ast
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.docs import PAGES, ROOT, examples, file_name

OPTIONS = "--check-untyped-defs --ignore-missing-imports --allow-redefinition --config-file="


class Asserts(ast.NodeTransformer):
    def visit_Assert(self, node):
        return ast.Expr(ast.Call(ast.Name("bool"), [node.test], []))


def sources():
    """A page's examples are one program, except for those that are files of their own."""
    for page in PAGES:
        program = f"{page.parent.name}_{page.stem}.py".replace("-", "_")
        for example in examples(page, "redis://localhost"):
            assert not re.search(r"\bcast\(|type: ignore", example), page
            yield (
                file_name(example) or program,
                ast.unparse(Asserts().visit(ast.parse(example))) + "\n",
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, source in sources():
            with (Path(folder) / name).open("a") as file:
                file.write(source)
        cache = f"--cache-dir={ROOT / '.mypy_cache/docs'}"
        command = [sys.executable, "-m", "mypy", *OPTIONS.split(), cache, folder]
        sys.exit(subprocess.run(command, cwd=ROOT).returncode)
