"""Write to the terminal: colour and a progress bar where someone is watching, plain lines elsewhere."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from mcmcdebug.execution.context import Progress
from mcmcdebug.report import terminal
from mcmcdebug.report.wording import printable

if TYPE_CHECKING:
    import rich.progress

# Longer lines are hard to read, however wide the window.
_WIDEST = 120


def show(lines: Iterable[terminal.Line]) -> None:
    """Print to standard output."""
    if not sys.stdout.isatty():
        try:
            print(terminal.plain(lines), flush=True)
        except BrokenPipeError:  # as under `| head`; the exit code must still be the verdict's
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    for line in terminal.fitted(lines, min(console.width, _WIDEST)):
        console.print(Text.assemble((line.label, line.label_style), (line.text, line.text_style)))


def reset(stream: TextIO) -> None:
    """Clear the progress bar of a process that died, and show the cursor again."""
    if stream.isatty():
        print("\r\x1b[2K\x1b[?25h", end="", file=stream, flush=True)


class _Lines(Progress):
    """Where nobody is watching, only early results and estimates of the time are worth a line."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self.write = write

    def expect(self, text: str, seconds: float) -> None:
        self.write(printable(text))

    def found(self, text: str) -> None:
        self.expect(text, 0)


class _Bar(_Lines):
    def __init__(self, bar: "rich.progress.Progress") -> None:
        super().__init__(bar.console.print)
        self.bar, self.task = bar, bar.add_task("starting", total=1)

    def working_on(self, text: str) -> None:
        self.bar.update(self.task, description=printable(text))

    def reached(self, share: float) -> None:
        self.bar.update(self.task, completed=share)


@contextmanager
def progress(stream: TextIO) -> Iterator[Progress]:
    """Show a run's progress on `stream`, because ``sys.stderr`` is silenced while it lasts."""
    if not stream.isatty():
        yield _Lines(lambda text: print(text, file=stream, flush=True))
        return
    import rich.console
    import rich.progress

    with rich.progress.Progress(
        rich.progress.BarColumn(24),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(compact=True),
        rich.progress.TextColumn("left"),
        rich.progress.TextColumn("{task.description}", markup=False),
        console=rich.console.Console(file=stream, markup=False, highlight=False, emoji=False),
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=math.inf,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        yield _Bar(bar)
