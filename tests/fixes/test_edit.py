"""An edit keeps the user's own way of writing, and its diff applies."""

import ast
import subprocess

import pytest

from mcmcdebug.core.results import Finding
from mcmcdebug.fixes.edit import Edit, grouped
from mcmcdebug.report.patches import joined
from mcmcdebug.source.text import Text


def edit(text, old, new):
    node = next(node for node in ast.walk(text.tree) if isinstance(node, ast.expr) and text.written(node) == old)
    return Edit(text, node, new, 1.0)


@pytest.mark.parametrize(
    ("line", "old", "new", "edited"),
    [
        ("x = a + n  # n", "n", f"{grouped('n')} / 2", "x = a + n / 2  # n"),
        ("x = a * n", "n", f"{grouped('n')} - 1", "x = a * (n - 1)"),
        ("x = (n - 1) / 2", "n - 1", "n", "x = n / 2"),
        ("x = f(n - 1)", "n - 1", "n", "x = f(n)"),
        ("σ = μ**2+b", "b", "-b", "σ = μ**2+-b"),  # noqa: RUF001
    ],
)
def test_only_the_parentheses_that_are_needed_are_written(line, old, new, edited):
    assert edit(Text("f.py", line), old, new).content == edited


@pytest.mark.parametrize("content", ["a = 1\nb = 2\n", "a = 1\r\nb = 2\r\n", "a = 1\nb = 2"])
def test_fixes_of_neighbouring_lines_apply_together_whatever_the_line_ends(content, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "f.py").write_bytes(content.encode())
    text = Text.of(str(path))
    fault = {"severity": "fault", "kind": "math", "check": "audit", "culprit": "f", "message": "", "help": ""}
    patch = joined(
        Finding(**fault, fix=edit(text, old, new).diff()) for old, new in [("1", "3"), ("2", "4"), ("2", "5")]
    )
    subprocess.run(["git", "apply"], input=patch.encode(), check=True)
    assert path.read_bytes().decode() == content.replace("1", "3").replace("2", "4")


def test_a_file_that_has_changed_since_it_was_read_gets_no_diff(tmp_path):
    (path := tmp_path / "f.py").write_text("a = 2\n")
    assert edit(Text(str(path), "a = 1\n"), "1", "3").diff() is None
