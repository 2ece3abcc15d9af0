"""Write to the terminal: colour and a progress bar where someone is watching, plain lines elsewhere."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

from mcmcdebug.report import terminal
from mcmcdebug.report.wording import printable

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


@contextmanager
def progress(stream: TextIO) -> Iterator[Callable[[float, str], None]]:
    """Give the runner's callback. It draws on `stream`, because ``sys.stderr`` is silenced during a run."""
    if not stream.isatty():

        def announce(share: float, text: str) -> None:
            if text.startswith("budget: "):
                print(printable(text), file=stream, flush=True)

        yield announce
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = BarColumn(24), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    console = Console(file=stream, markup=False, highlight=False, emoji=False)
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False, redirect_stderr=False
    ) as bar:
        task = bar.add_task("starting", total=1)

        def advance(share: float, text: str) -> None:
            if text.startswith("budget: "):
                console.print(printable(text))
            else:
                bar.update(task, completed=share, description=printable(text))

        yield advance
