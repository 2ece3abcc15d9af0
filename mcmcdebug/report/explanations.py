"""Say what each check finds, with an example, and what it cannot see."""

from collections.abc import Iterator

from mcmcdebug.checks import registry, standalone
from mcmcdebug.checks.check import Explanation
from mcmcdebug.core.settings import require_known
from mcmcdebug.report.terminal import Line

NAMES = (*registry.CHECKS, *standalone.EXPLANATIONS)


def question(check: str) -> str:
    """Return what a check asks, or nothing for one that we do not know."""
    return _explanation(check).question if check in NAMES else ""


def method(check: str) -> list[tuple[str, str]]:
    """Return how a check works and what it cannot see, each under a heading; nothing for one that we do not know."""
    if check not in NAMES:
        return []
    return [("How it works", _explanation(check).finds), ("What it cannot see", _explanation(check).blind_spots)]


def listing() -> Iterator[Line]:
    """Yield each check's name and question."""
    width = max(map(len, NAMES)) + 2
    for name in NAMES:
        yield Line(name.ljust(width), question(name), "bold")
    yield from (Line(), Line(text="For more on one: mcmcdebug explain CHECK"))


def lines(check: str) -> list[Line]:
    """Explain one check."""
    require_known([check], NAMES, "check")
    explanation = _explanation(check)
    shown = [Line(f"{check}: ", explanation.question, "bold")]
    parts = {"What it finds": explanation.finds, "Example": explanation.example, "Blind spots": explanation.blind_spots}
    for title, text in parts.items():
        shown += [Line(), Line(text=title, text_style="bold"), Line("  ", text, code=title == "Example")]
    return shown


def _explanation(check: str) -> Explanation:
    return registry.get(check).explanation if check in registry.CHECKS else standalone.EXPLANATIONS[check]
