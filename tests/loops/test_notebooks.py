"""A notebook is taken as a script is, and its lines are named by their cells."""

import json
import sys
from pathlib import Path

import pytest

import mcmcdebug as md
from mcmcdebug.loops.running import notebook
from mcmcdebug.source import cells
from tests.loops.normal import MODEL, assert_steps_are_the_conditionals, opened

pytest.importorskip("nbformat")
pytest.importorskip("IPython")

SET_UP = "%matplotlib inline\n!touch made_by_the_shell\nfrom __future__ import annotations\nimport numpy as np"
DATA = "y = np.loadtxt('absent.txt')\ndisplay(y)\ny.shape"
LOOP = """%%time
mu, tau = 0.0, 1.0
for _ in range(1000):
    precision = 1 + len(y) * tau
    %time mu = rng.normal(tau * np.sum(y) / precision, precision**-0.5)
    tau = rng.gamma(3 + len(y) / 2, 1 / (2 + np.sum((y - mu) ** 2) / 2))"""
WRONG = LOOP.replace("len(y) / 2", "len(y)")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(*sources, encoding="utf-8", **metadata):
    """Write a notebook whose first cell is Markdown."""
    code = [{"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": 1, "source": s} for s in sources]
    title = {"cell_type": "markdown", "metadata": {}, "source": "# Größe"}
    tree = {"cells": [title, *code], "metadata": metadata, "nbformat": 4, "nbformat_minor": 4}
    (path := Path("analysis.ipynb")).write_text(json.dumps(tree, ensure_ascii=False), encoding=encoding)
    return path


def loop_of(*sources):
    return md.Loop(saved(SET_UP, DATA, "rng = np.random.default_rng()", *sources), inputs=lambda y: {"y": y})


def test_its_steps_are_found_and_no_shell_command_is_run(tmp_path):
    opening = opened(loop_of(LOOP, "%%bash\nrm analysis.ipynb"))
    assert_steps_are_the_conditionals(opening.sampler)
    assert [row[1] for row in opening.note.tables[0].rows] == ["cell 5:4-5", "cell 5:6"]
    assert [path.name for path in tmp_path.iterdir()] == ["analysis.ipynb"]


def test_a_fault_names_the_cell_and_its_line():
    report = md.check(MODEL, loop_of(WRONG), only="audit", fail_fast=True)
    for source in (report.findings[0].source, md.Report.from_json(_written(report)).findings[0].source):
        assert (source.file, source.cell, source.marked[0]) == ("analysis.ipynb", 5, 6)
        assert source.text.splitlines()[6 - source.line] == WRONG.splitlines()[5]
    assert "analysis.ipynb:cell 5:6" in str(report)


def _written(report):
    report.to_json("report.json")
    return "report.json"


@pytest.mark.parametrize(
    ("source", "last"),
    [
        ("\n\n%%capture out\n\nx = 1", "x = 1"),
        ("!pip install \\\n  numpy\nx = 1", "x = 1"),
        ("%load_ext autoreload\r\nnp.mean?\r\nx = %time f(2)", "x = f(2)"),
        ("if True:\n    !ls\n%timeit -n 1 -r1 f(-2)", "f(-2)"),
        ("s = '''\n%time\n'''\nx = (5\n  % 2)", "  % 2)"),
        ("%run -i helpers.py", "from helpers import *"),
        ("pip install numpy", "pass  # pip install numpy"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_line_of_a_cell_stays_where_it_was(source, last, encoding):
    path = saved("a = 1", source, encoding=encoding)
    cells.remember(str(path), script := notebook.script_of(path))
    assert script.splitlines()[-1] == last
    assert cells.lines_named(str(path), script.count("\n")) == f"cell 3:{len(source.splitlines())}"


@pytest.mark.parametrize(
    ("sources", "place"),
    [(["x = 1\nprint 'old'", LOOP], "cell 5:2"), (["%store -r start\nprint(1)\nrng = start", LOOP], 'cell 5", line 3')],
)
def test_one_that_does_not_run_from_top_to_bottom_is_not_accused(sources, place):
    with pytest.raises(md.UsageError, match=place):
        md.check(MODEL, loop_of(*sources))


@pytest.mark.parametrize("text", ["", "import numpy", "[]", '{"nbformat": 4}', '{"nbformat": 4, "cells": [1]}'])
def test_a_damaged_file_is_a_usage_error(text):
    (path := saved()).write_text(text)
    with pytest.raises(md.UsageError, match=r"analysis\.ipynb cannot be read"):
        notebook.script_of(path)


def test_another_language_or_a_missing_library_is_named(monkeypatch):
    with pytest.raises(md.UsageError, match="in julia"):
        notebook.script_of(saved("x = 1", kernelspec={"language": "julia"}))
    monkeypatch.setitem(sys.modules, "nbformat", None)
    with pytest.raises(md.UsageError, match="pip install nbformat"):
        opened(loop_of(LOOP))


@pytest.mark.slow
def test_inside_a_running_notebook_the_cell_is_named_as_it_is_on_the_screen(pytester):
    function = "import numpy as np\ndef gibbs(y, rng):\n" + "".join(
        f"    {line}\n" for line in WRONG.replace("%time ", "").splitlines()[1:]
    )
    check = "source = md.check(MODEL, md.Loop(gibbs), only='audit', fail_fast=True).findings[0].source"
    sources = ["import mcmcdebug as md\nfrom tests.loops.normal import MODEL", function, check]
    script = f"""
import sys
from pathlib import Path
sys.path[:0] = {sys.path!r}
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(ipython_dir=".", config=Config(HistoryManager=Config(enabled=False)))
for source in {sources!r}:
    shell.run_cell(source, store_history=True)
print(shell.user_ns["source"].file, shell.user_ns["source"].marked[0])
"""
    assert pytester.runpython_c(script).outlines[-1] == "Cell In[2] 7"
