"""Show a fix, and join several into one patch."""

import textwrap
from collections.abc import Iterable

from mcmcdebug.core.results import Finding


def changed_lines(fix: str) -> list[tuple[str, str]]:
    """Return the sign and the text of each line that a fix takes out or puts in, without their common indent."""
    lines = [line.rstrip().expandtabs(4) for line in fix.split("\n")[2:] if line.startswith(("-", "+"))]
    texts = textwrap.dedent("\n".join(line[1:] for line in lines)).split("\n")
    return [(line[0], text) for line, text in zip(lines, texts, strict=False)]


def joined(findings: Iterable[Finding]) -> str:
    """Return the fixes as one patch. Each was made for the unedited file, and must apply after those before it."""
    patch, done = "", dict[tuple[str, str], str]()
    for fix in (finding.fix for finding in findings if finding.fix):
        header, _, *lines = fix.split("\n")
        old, new = ([line[1:] for line in lines if line.startswith(sign)] for sign in "-+")
        if not any((header, line) in done for line in old):
            lines = [" " + done.get((header, line[1:]), line[1:]) if line[:1] == " " else line for line in lines]
            patch += "\n".join([*fix.split("\n")[:2], *lines])
            done |= {(header, before): after for before, after in zip(old, new, strict=False)}
    return patch
