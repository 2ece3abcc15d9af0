"""What each command does. Each imports what it needs, so that none pays for another."""

import gc
import io
import math
import os
import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import replace
from functools import partial
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from mcmcdebug.checks.registry import choose
from mcmcdebug.cli import arguments, console
from mcmcdebug.cli.supervisor import Ending
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.settings import Settings, words
from mcmcdebug.execution import files
from mcmcdebug.report import patches, terminal
from mcmcdebug.report.report import Report
from mcmcdebug.report.wording import printable

if TYPE_CHECKING:
    from mcmcdebug.cli import discovery

_EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


def check(options: Namespace) -> int:
    """Check the sampler in a file."""
    _require_outputs(options, [options.file])
    return _deliver(_checked(options), options)


def init(options: Namespace) -> int:
    """Print a check file for a script."""
    from mcmcdebug.cli.init.draft import draft

    text = draft(options.script)
    if isinstance(sys.stdout, io.TextIOWrapper):  # it is Python, whatever the terminal's encoding
        sys.stdout.reconfigure(encoding="utf-8")
    print(text, end="")
    return 0


def chains(options: Namespace) -> int:
    """Look at saved draws."""
    _require_outputs(options, [*options.files, *filter(None, [options.file])])
    from mcmcdebug.api.check_chains import check_chains

    if options.file is None:
        if options.data is not None:
            raise UsageError("--data names a variable in the file that --model gives, and there is no --model")
        return _deliver(check_chains(options.files, log_density=options.log_density), options)
    paths = [os.path.abspath(path) for path in options.files]  # the file may move elsewhere as it is imported
    with _names_in(options) as found:
        log_joint, data = found.density_and_data(options.data)
        report = check_chains(paths, log_density=options.log_density, log_joint=log_joint, data=data)
    return _deliver(replace(report, subject=report.subject.replace(os.getcwd() + os.sep, "")), options)


def demo(options: Namespace) -> int:
    """Check the README's example. Finding its bug is success."""
    file = Path(str(resources.files("mcmcdebug.cli") / "demo" / "demo_sampler.py"))
    _require_outputs(options, [str(file)])
    words = ["check", str(file)]
    with chdir(file.parent):  # from here, its lines are shown under a short path
        report = _checked(arguments.parser().parse_args(words, Namespace(journal=None, typed=words)))
    _deliver(replace(report, subject=file.name), options)
    console.show([terminal.Line(text=f"That bug was planted in {file}", code=True)])
    return 0 if report.verdict == "fail" else _EXIT_CODES["inconclusive"]


def explain(options: Namespace) -> int:
    """Describe one check, or list them all."""
    from mcmcdebug.report import explanations

    console.show(explanations.listing() if options.check is None else explanations.lines(options.check))
    return 0


def render(options: Namespace) -> int:
    """Make the page from saved JSON."""
    report = Report.from_json(options.report)
    options.html = options.html or str(Path(options.report).with_suffix(".html"))
    _require_outputs(options, [options.report])
    report.to_html(options.html)
    console.show([terminal.Line(text=f"wrote {options.html}")])
    return 0


COMMANDS: dict[str, Callable[[Namespace], int]] = {f.__name__: f for f in (check, init, chains, demo, explain, render)}


def report_ending(options: Namespace, ending: Ending) -> int:
    """Deliver the report of a `check` or `chains` whose process died."""
    from mcmcdebug.cli.salvage import salvaged

    console.reset(sys.stderr)
    if options.command == "check":
        checks, settings = choose(options.only, options.skip), _settings(options)
    else:
        checks, settings = ("draws",), Settings()
    return _deliver(salvaged(ending, checks, settings, options.file, _without_time_limit(options.typed)), options)


def _without_time_limit(words: Sequence[str]) -> str:
    """Write the command that runs the same checks again, to their end."""
    limit = ArgumentParser(add_help=False, allow_abbrev=False)
    limit.add_argument("--time-limit")
    return shlex.join(["mcmcdebug", *limit.parse_known_args(words)[1]])


def _checked(options: Namespace) -> Report:
    from mcmcdebug.api.check import run
    from mcmcdebug.execution.parallel.pools import cluster
    from mcmcdebug.execution.parallel.resume import resume_folders
    from mcmcdebug.execution.sandbox.box import allow_writes
    from mcmcdebug.pipeline.replay import Command
    from mcmcdebug.pipeline.session import Session

    names, settings, stderr = choose(options.only, options.skip), _settings(options), sys.stderr
    with ExitStack() as stack:
        stack.enter_context(allow_writes(*resume_folders(settings)))
        found = stack.enter_context(_names_in(options))
        model = found.model()
        sampler = found.sampler(model)
        settings = replace(settings, data=found.real_data(model, options.data))
        if options.scheduler:
            stack.enter_context(cluster(options.scheduler))
        session = Session(settings, names, stack.enter_context(console.progress(stderr)))
        if options.journal:
            from mcmcdebug.cli.salvage import save

            session.checkpoint = partial(save, options.journal)
        command = Command(options.file, options.data, _without_time_limit(options.typed), tuple(options.allow_write))
        return run(session, model, sampler, command)


@contextmanager
def _names_in(options: Namespace) -> Iterator["discovery.Namespace"]:
    """Import the user's file."""
    from mcmcdebug.cli import discovery, loading
    from mcmcdebug.execution.sandbox import box

    stderr = sys.stderr
    if options.journal:  # the process is ours, and the collector need never walk our libraries again, even at exit
        gc.freeze()
    with (
        box.allow_writes(*options.allow_write),
        box.opened() as sandbox,
        loading.imported(options.file, sandbox) as names,
    ):
        if options.journal:
            options.journal.save(None)  # from here on, a death is not the import's
        yield discovery.Namespace(
            names, options.file, lambda text: print(f"mcmcdebug: note: {printable(text)}", file=stderr)
        )


def _settings(options: Namespace) -> Settings:
    from mcmcdebug.core import seeds

    usual_jobs = -1 if options.scheduler else 1
    return Settings(
        seed=seeds.root_seed(options.seed),
        effort=options.effort,
        alpha=options.alpha,
        updates=None if options.update is None else words(options.update),
        first=options.first,
        named=words(options.only),
        fits=options.fits,
        n_jobs=usual_jobs if options.jobs is None else options.jobs,
        resume=options.resume and os.path.abspath(options.resume),
        fail_fast=options.fail_fast,
        fixes=options.diff is not None,
        strict=options.strict,
        time_limit=math.inf if options.time_limit is None else options.time_limit,
        call_timeout=options.call_timeout,
    )


def _require_outputs(options: Namespace, inputs: Iterable[str]) -> None:
    """Refuse a path now, and not after a long run."""
    taken = {os.path.realpath(path): "is an input" for path in inputs}
    for path in (options.json, options.html, options.diff):
        if path is not None:
            real = os.path.realpath(files.writable(path))
            if real in taken:
                raise UsageError(f"cannot write {path}: it {taken[real]}")
            taken[real] = "is given for two outputs"


def _outside_the_sandbox(options: Namespace, work: Callable[[], None]) -> None:
    """In a supervised process the main thread stays confined, so the journal keeps one that is not."""
    if options.journal:
        options.journal.unconfined.submit(work).result()
    else:
        work()


def _deliver(report: Report, options: Namespace) -> int:
    if options.journal:
        options.journal.begin_report()
    console.show(terminal.in_full(report) if options.verbose else terminal.in_brief(report, more="-v"))
    for path, write in ((options.json, report.to_json), (options.html, report.to_html)):
        if path is not None:
            _outside_the_sandbox(options, partial(write, path))
            console.show([terminal.Line(text=f"wrote {path}", code=True)])
    if (path := options.diff) is not None:
        if patch := patches.joined(report.findings):
            _outside_the_sandbox(options, partial(files.write, path, patch))
        said = f"wrote {path}, for `git apply`" if patch else f"no fix was proved, so {path} was not written"
        console.show([terminal.Line(text=said, code=True)])
    return _EXIT_CODES[report.verdict]
