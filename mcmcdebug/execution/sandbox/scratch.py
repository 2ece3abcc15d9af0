"""A throwaway copy of the user's folders, in which each file lies at its own absolute path below a new root.

``/home/me/study/draws.npy`` is ``ROOT/home/me/study/draws.npy`` there, so ``../data/y.csv`` leads where it should.
What is large or far away is only a link to the real thing, until `Scratch.detach` is asked for it.
"""

import os
import shutil
import stat
import tempfile
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple

from mcmcdebug.core.marks import SCRATCH_PREFIX

# So much of a folder is copied at the start, the nearest entries and the smallest files first.
MOST_ENTRIES, MOST_BYTES = 2000, 200_000_000
# Of a folder that is only on the way to the user's, such as /home on a cluster, so many entries can be reached.
_MOST_NEIGHBOURS = 1000
# Folders of tools, and not of results.
_NOT_COPIED = ("node_modules", "site-packages")


class _Plan(NamedTuple):
    """The folders to make, each with its entries, and the files to copy, each with the time of its last change."""

    folders: dict[str, list[str]]
    files: dict[str, int]


class Scratch:
    """The copy, made inside `home`. The `writable` paths stay links, and so are really written."""

    def __init__(self, home: Path, writable: tuple[str, ...]) -> None:
        self.home, self.writable = home, writable
        self.root = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=home))
        self._copied: dict[Path, _Plan] = {}

    def twin(self, path: str | Path) -> str:
        """Return where an absolute path is in the copy."""
        return str(self.root) + os.path.splitdrive(path)[1]

    def copy(self, folder: str | Path) -> Path:
        """Copy a folder, as far as the limits allow, and return its twin. One that is writable stands for itself."""
        real = Path(os.path.realpath(folder))
        if real.is_relative_to(self.root):
            return real
        if real not in self._copied:
            plan = self._copied[real] = self._plan(real)
            for path, names in plan.folders.items():
                self._make_folder(path, [name for name in names if os.path.join(path, name) not in plan.files])
            for path in plan.files:
                self._copy_file(path)
        return real if is_among(str(real), self.writable) else Path(self.twin(real))

    def is_current(self, folder: str) -> bool:
        """Tell whether this folder was the first to be copied, and all are as they were then."""
        is_first = next(iter(self._copied), None) == Path(os.path.realpath(folder))
        return is_first and self.root.exists() and all(self._plan(top) == plan for top, plan in self._copied.items())

    def is_new(self, path: str) -> bool:
        """Tell whether a path is in the copy, and is no twin of a file that was copied."""
        real = path.removeprefix(str(self.root))
        return Path(path).is_relative_to(self.root) and not any(real in plan.files for plan in self._copied.values())

    def detach(self, path: str, *, keep_content: bool) -> None:
        """Replace each link on the way to a path in the copy, so that to write there changes nothing else."""
        for part in reversed([Path(path), *Path(path).parents]):
            if part.is_relative_to(self.root) and part.is_symlink():
                real = Path(os.path.realpath(part))
                if is_among(str(real), self.writable):
                    return
                part.unlink()
                if real.is_dir():
                    _fill_with_links(part, real, _names(real, None))
                elif real.is_file() and keep_content:
                    shutil.copy2(real, part)
                elif real.is_file():
                    part.touch()

    def remove(self) -> None:
        """Delete the copy. Links are not followed."""
        shutil.rmtree(self.root, ignore_errors=True)

    def _plan(self, top: Path) -> _Plan:
        folders = {str(above): _names(above, _MOST_NEIGHBOURS) for above in reversed(top.parents)}
        waiting, files, count = deque([str(top)]), list[tuple[int, str, int]](), 0
        while waiting and count < MOST_ENTRIES:
            folder = waiting.popleft()
            folders[folder] = _names(folder, None)
            for path in (os.path.join(folder, name) for name in folders[folder][:MOST_ENTRIES]):
                count += 1
                if is_among(path, self.writable):
                    continue
                with suppress(OSError):  # it is not ours to read, or has just been deleted
                    if stat.S_ISREG((status := os.stat(path)).st_mode):
                        files.append((status.st_size, path, status.st_ctime_ns))
                    elif stat.S_ISDIR(status.st_mode) and self._holds_work(path):
                        waiting.append(path)
        files.sort()
        totals = list(accumulate(size for size, _, _ in files))
        chosen = files[: bisect_right(totals, MOST_BYTES)]
        return _Plan(folders, {path: when for _, path, when in chosen})

    def _make_folder(self, real: str, linked: list[str]) -> None:
        twin = self.twin(real)
        if os.path.islink(twin):
            os.unlink(twin)
        if not (os.path.exists(twin) and os.listdir(twin)):
            _fill_with_links(twin, real, linked)

    def _copy_file(self, real: str) -> None:
        twin = self.twin(real)
        if os.path.islink(twin):
            os.unlink(twin)
        if not os.path.exists(twin):
            with suppress(FileNotFoundError, PermissionError):
                shutil.copy2(real, twin)

    def _holds_work(self, folder: str) -> bool:
        name = os.path.basename(folder)
        is_tools = name.startswith(".") or name in _NOT_COPIED or os.path.exists(os.path.join(folder, "pyvenv.cfg"))
        return not (is_tools or folder == str(self.home) or os.path.islink(folder) or os.path.ismount(folder))


def is_among(path: str, writable: Iterable[str]) -> bool:
    """Tell whether a real path is one of `writable` or lies in one, or is in a cache of bytecode."""
    inside, folders = path + os.sep, tuple(folder.rstrip(os.sep) + os.sep for folder in writable)
    return f"{os.sep}__pycache__{os.sep}" in inside or inside.startswith(folders)


def _fill_with_links(twin: str | Path, real: str | Path, names: Iterable[str]) -> None:
    os.makedirs(twin, exist_ok=True)
    for name in names:
        with suppress(OSError):  # Windows may not let us make links
            os.symlink(os.path.join(real, name), os.path.join(twin, name))


def _names(folder: str | Path, most: int | None) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entry.name for entry in islice(entries, most))
    except OSError:  # it may be passed through, but not listed
        return []
