"""The manual's code runs, its links lead somewhere, and the README's output is real."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import mcmcdebug as md

ROOT = Path(__file__).parent.parent
PAGES = sorted((ROOT / "docs").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_a_pages_code_runs(page, tmp_path):
    """Its blocks run in order, as one script."""
    script = "\n".join(blocks(page, "python"))
    for library in re.findall(r"^# needs: (\w+)", script, re.MULTILINE):
        pytest.importorskip(library)
    (tmp_path / "page.py").write_text(script, encoding="utf-8")
    done = python("page.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_page_and_public_name_is_listed():
    readme, api = ((ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "docs/api.md"))
    assert [page.name for page in PAGES if f"docs/{page.name}" not in readme] == []
    assert [name for name in md.__all__ if f"`{name}" not in api or not getattr(md, name)] == []


def test_the_readmes_output_is_what_its_sampler_gives(tmp_path):
    (tmp_path / "my_sampler.py").write_text(blocks(ROOT / "README.md", "python")[0], encoding="utf-8")
    command, *shown = blocks(ROOT / "README.md", "console")[0].splitlines()
    done = python("-m", *command.split()[1:], cwd=tmp_path)
    printed = " ".join(done.stdout.split())
    assert done.returncode == 1
    assert [line for line in shown if line != "..." and " ".join(line.split()) not in printed] == []
