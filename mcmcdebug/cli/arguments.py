"""The commands and their flags."""

import argparse
from functools import partial
from typing import Any

from mcmcdebug.checks.registry import CHECKS
from mcmcdebug.core.settings import words

_EXITS = "exit codes: 0 pass, 1 fail, 2 the call or the file cannot be used, 3 inconclusive"
_FILE = """\
FILE.py defines `model` and `sampler`, or these plain names:

  def simulate(rng): ...              -> (params, data), with params a dict
  def log_joint(params, data): ...    -> float, up to a constant
  def update(params, data, rng): ...  -> a dict of new values
  updates = [update]                  or: def fit(data, draws, rng)
                                      or: sampler = md.Loop(run)

Any two of simulate, log_joint and a sampler will do. With no simulate, the
variable `data` holds your real data, and `updates` need a dict `start`.
If you have only a script or a notebook, `mcmcdebug init` drafts this file.
"""
_INIT = """\
It finds the main loop, the variables that it draws and the data that it reads, and
leaves you the model to write. SCRIPT is read, and not run:

  mcmcdebug init gibbs.py > check_gibbs.py
"""
_CHAINS = """\
Draws alone cannot show that a sampler is right. With --model they are also tested
against your density. FILE.py then defines:

  def log_joint(params, data): ...    -> float, up to a constant
  data = ...                          the data that were fitted
"""


class _Version(argparse.Action):
    """Looks the version up only when asked, which keeps other commands quick to start."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"mcmcdebug {version('mcmcdebug')}")
        parser.exit()


def parser() -> argparse.ArgumentParser:
    """Build the parser."""
    top = argparse.ArgumentParser(
        prog="mcmcdebug",
        description="Find the bug in an MCMC sampler. To see how, run `mcmcdebug demo`.",
        epilog=_EXITS,
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    top.set_defaults(file=None, json=None, diff=None)  # for the commands that do not take them
    commands = top.add_subparsers(dest="command", metavar="COMMAND", title="commands")

    def command(name: str, summary: str, more: str = "") -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.\n\n{more}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    check = command("check", "check the sampler in a Python file", f"{_FILE}\n{_EXITS}")
    check.add_argument("file", metavar="FILE.py")
    _outputs(check)
    check.add_argument("--diff", metavar="PATH", help="write the proved fixes as one patch, for `git apply`")
    _check_options(check)

    init = command("init", "print a check file for a script or a notebook", _INIT)
    init.add_argument("script", metavar="SCRIPT")

    chains = command("chains", "look for trouble in saved draws", _CHAINS)
    chains.add_argument("files", nargs="+", metavar="FILE", help="files of draws")
    chains.add_argument("--log-density", metavar="COLUMN", help="the column that holds the log density")
    chains.add_argument("--model", dest="file", metavar="FILE.py", help="test the draws against this file's log_joint")
    chains.add_argument("--data", metavar="NAME", help="the variable in that file that holds the data (default: data)")
    _allow_write(chains)
    _outputs(chains)

    demo = command("demo", "check a bundled sampler that has a planted bug")
    _outputs(demo, html="mcmcdebug-report.html")

    explain = command("explain", "say what a check finds, and what it cannot")
    explain.add_argument("check", nargs="?", metavar="CHECK", help="without one, list the checks")

    render = command("render", "make the HTML report from saved JSON")
    render.add_argument("report", metavar="REPORT.json")
    render.add_argument("--html", metavar="PATH", help="where to write the page (default: REPORT.html)")
    return top


def _outputs(command: argparse.ArgumentParser, html: str | None = None) -> None:
    default = f" (default: {html})" if html else ""
    command.add_argument("--html", metavar="PATH", default=html, help=f"write the report as one page{default}")
    command.add_argument("--json", metavar="PATH", help="write the report as JSON")
    command.add_argument(
        "-v", "--verbose", action="store_true", help="show what each check saw, and all of each finding"
    )


def _allow_write(command: argparse.ArgumentParser) -> None:
    text = "let your code really write to this file or folder; by default it changes none"
    command.add_argument("--allow-write", metavar="PATH", action="append", default=[], help=text)


def _check_options(check: argparse.ArgumentParser) -> None:
    add = check.add_argument_group("what to check").add_argument
    names = partial(add, metavar="A,B", action="extend", type=words)
    names("--only", help=f"run only these of: {', '.join(CHECKS)}")
    names("--skip", help="leave these checks out")
    names("--update", help="test only these updates; `sampler` is the whole sweep")
    add("--first", metavar="UPDATE", help="test this update before the others, and say at once how it did")
    add("--data", metavar="NAME", help="the variable in the file that holds your real data")

    _allow_write(check)

    add = check.add_argument_group("how hard to look").add_argument
    add("--effort", choices=("quick", "standard", "thorough"), default="standard", help="default: standard")
    add("--seed", metavar="N", type=int, default=0, help="default: 0")
    add("--alpha", metavar="P", type=float, default=1e-5, help="the most chance of a false fault (default: 1e-5)")
    add("--fits", metavar="N", type=int, help="the short fits that calibration screens with; a suspicion takes more")
    add("--strict", action="store_true", help="fail on a warning too")

    add = check.add_argument_group("time and workers").add_argument
    add("--fail-fast", action="store_true", help="stop at the first fault")
    add("--time-limit", metavar="S", type=float, help="stop after this many seconds, and report what is known")
    add("--call-timeout", metavar="S", type=float, default=20.0, help="give up on one call after this (default: 20)")
    add("--jobs", metavar="N", type=int, help="worker processes, -1 for all (default: 1, or -1 with --scheduler)")
    add("--scheduler", metavar="ADDRESS", help="run the work on this Dask cluster")
    add("--resume", metavar="DIR", help="keep finished fits here, and reuse them until your code changes")
