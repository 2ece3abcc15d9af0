"""The result of a run, and the ways to show it."""

from dataclasses import dataclass
from os import PathLike
from typing import Self

from mcmcdebug.execution import files
from mcmcdebug.report import schema, terminal, wording
from mcmcdebug.report.outcome import RunOutcome


@dataclass(frozen=True, kw_only=True, repr=False)
class Report(RunOutcome):
    """What a run found: its ``verdict``, ``findings``, ``checks`` and ``cost``, as `RunOutcome` describes them."""

    def sendable(self) -> Self:
        """Return the report as its files have it: with no value of the real data, and no absolute path."""
        from mcmcdebug.report import privacy

        return privacy.sendable(self, self.real_data)

    def to_json(self, path: str | PathLike[str]) -> None:
        """Save as strict JSON, which holds all that is needed to show the report again."""
        files.write(path, schema.dumps(self.sendable()))

    @classmethod
    def from_json(cls, path: str | PathLike[str]) -> Self:
        """Read what `to_json` saved. Raises `UsageError` for a broken file or a newer schema."""
        return schema.read(cls, path)

    def to_html(self, path: str | PathLike[str]) -> None:
        """Save as one page that needs no other file, no network and no script."""
        from mcmcdebug.report import page

        files.write(path, page.render(self.sendable()))

    def to_text(self, *, verbose: bool = False) -> str:
        """Return what the terminal shows. With `verbose`, as with ``-v``, that is all that each check saw."""
        lines = terminal.in_full(self) if verbose else terminal.in_brief(self, more=".to_text(verbose=True)")
        return terminal.plain(lines)

    def _repr_html_(self) -> str:
        from mcmcdebug.report import page

        return page.framed(self.sendable())

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {wording.tally(self)}>"
