"""The ``mcmcdebug`` command."""

import gc
import io
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence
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
    if argv is None and options.file and supervisor.possible():
        return supervisor.supervised(partial(_run, options), lambda ending: _run(options, ending=ending))
    try:
        return _run(options)
    except KeyboardInterrupt:
        print("mcmcdebug: interrupted", file=sys.stderr)
        return _INCONCLUSIVE


def _run(options: Namespace, journal: supervisor.Journal | None = None, ending: supervisor.Ending | None = None) -> int:
    """Do the command, or report the `ending` of the process that did. Turn an error into a message and an exit code."""
    if journal:  # the process is ours, and at its usual rate the collector takes a tenth of a short check
        gc.set_threshold(_COLLECT_AFTER)
    options.journal = journal
    try:
        from mcmcdebug.cli import commands

        if ending:
            return commands.report_ending(options, ending)
        return commands.COMMANDS[options.command](options)
    except UsageError as error:
        print(f"mcmcdebug: error: {printable(str(error))}", file=sys.stderr)
        return _UNUSABLE
    except Exception:  # Python's own exit code, 1, would accuse the sampler
        traceback.print_exc()
        print("mcmcdebug: this is a bug in mcmcdebug, and says nothing about your sampler", file=sys.stderr)
        return _INCONCLUSIVE
