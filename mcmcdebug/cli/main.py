"""The ``mcmcdebug`` command."""

import gc
import io
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial

from mcmcdebug.cli import arguments, supervisor
from mcmcdebug.core.errors import UsageError
from mcmcdebug.report.wording import printable

_UNUSABLE, _INCONCLUSIVE = 2, 3
# New objects between two runs of the garbage collector.
_COLLECT_AFTER = 20_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code.

    Without `argv` this is the program itself, and the user's code is run under a supervisor: the call then returns in
    a child process. With `argv`, everything is done in this process.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = arguments.parser()
    options = parser.parse_args(argv, Namespace(typed=sys.argv[1:] if argv is None else argv))
    if options.command is None:
        parser.print_help(sys.stderr)
        return _UNUSABLE
    if argv is None and getattr(options, "file", None) and supervisor.possible():
        return supervisor.supervised(
            lambda journal: _explained(partial(_run, options, journal)),
            lambda ending: _explained(partial(_salvage, options, ending)),
        )
    try:
        return _explained(partial(_run, options, None))
    except KeyboardInterrupt:
        print("mcmcdebug: interrupted", file=sys.stderr)
        return _INCONCLUSIVE


def _run(options: Namespace, journal: supervisor.Journal | None) -> int:
    if journal:  # the process is ours, and at its usual rate the collector takes a tenth of a short check
        gc.set_threshold(_COLLECT_AFTER)
    from mcmcdebug.cli import commands

    options.journal = journal
    return commands.COMMANDS[options.command](options)


def _salvage(options: Namespace, ending: supervisor.Ending) -> int:
    from mcmcdebug.cli import commands

    options.journal = None
    return commands.report_ending(options, ending)


def _explained(work: Callable[[], int]) -> int:
    """Turn an error into a message and an exit code."""
    try:
        return work()
    except UsageError as error:
        print(f"mcmcdebug: error: {printable(str(error))}", file=sys.stderr)
        return _UNUSABLE
    except Exception:  # Python's own exit code, 1, would accuse the sampler
        traceback.print_exc()
        print("mcmcdebug: this is a bug in mcmcdebug, and says nothing about your sampler", file=sys.stderr)
        return _INCONCLUSIVE
