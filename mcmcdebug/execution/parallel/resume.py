"""Keep finished jobs on disk: ``DIR/v3/SERIES/OUTCOME/JOB.npz``.

OUTCOME is a digest of the user's code, and of what the first jobs of the series returned, which are always run: the
code may read a file, or call a library that has changed. Jobs that were stored by other code lie in another folder, and
are never looked up.
There is no index to keep in step, and several runs can share a directory.
"""

import ast
import dis
import hashlib
import importlib.util
import io
import os
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.boundary import is_library, is_our_module
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.marks import real_paths
from mcmcdebug.core.settings import Settings
from mcmcdebug.execution import files
from mcmcdebug.execution.reach import codes_in, reachable
from mcmcdebug.execution.sandbox import box
from mcmcdebug.execution.user_code import UserCode

Result = Mapping[str, NDArray[Any]]
"""Arrays with a row for each replicate."""

FORMAT, OLD_FORMATS = "v3", ("v1", "v2")
# The replicates of a series that must come out the same. A dozen show any edit that bears on a third of the fits.
REPEATED = 12
# Jobs form a series if so many of the names in their seeds agree: the test, and its stage.
_SERIES_NAMES = 2


@dataclass
class Store:
    """One run's view of the directory.

    Attributes
    ----------
    code
        The fingerprint of the user's code.
    reused
        The number of stored jobs that were used.
    differed
        Whether a series had been stored, but by other code, or with other results.
    """

    root: Path
    settings: Settings
    code: str
    reused: int = 0
    differed: bool = False
    _folders: dict[str, Path] = field(default_factory=dict)

    @property
    def outdated(self) -> list[str]:
        """The subfolders in older formats, if those were all that the directory had to offer."""
        return [] if self.reused or self.differed else [name for name in OLD_FORMATS if (self.root / name).is_dir()]

    def knows(self, seed: np.random.SeedSequence) -> bool:
        """Tell whether this job's series has been given its folder."""
        return self._series(seed) in self._folders

    def open(self, seed: np.random.SeedSequence, first_results: Iterable[Result]) -> None:
        """Choose the folder for this job's series, by what its first jobs have just returned."""
        series = self.root / FORMAT / self._series(seed)
        arrays = [(name, array.shape, array.tobytes()) for result in first_results for name, array in result.items()]
        folder = series / _digest((self.code, arrays))
        self.differed |= not folder.exists() and any(series.glob("*/*.npz"))
        self._folders[series.name] = _made(folder)

    def load(self, seed: np.random.SeedSequence) -> Result | None:
        """Return a saved result, or None if it is missing or damaged."""
        try:
            with self._file(seed).open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as saved:
                result = {name: saved[f"arr_{index}"] for index, name in enumerate(saved["names"].tolist())}
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None
        self.reused += 1
        return result

    def save(self, seed: np.random.SeedSequence, result: Result) -> None:
        """Write a result, whole or not at all."""
        # Names come from the user's variables, and not every one can be a keyword or a member of a zip file.
        np.savez(saved := io.BytesIO(), *result.values(), names=np.array(list(result), dtype=str))
        files.write(self._file(seed), saved.getvalue())

    def _series(self, seed: np.random.SeedSequence) -> str:
        """These settings decide how large each job is."""
        sizes = self.settings.effort, float(self.settings.alpha), int(self.settings.fits or 0)
        return _digest((seed.entropy, seed.spawn_key[:-1][:_SERIES_NAMES], sizes))

    def _file(self, seed: np.random.SeedSequence) -> Path:
        return self._folders[self._series(seed)] / f"{_digest(seed.spawn_key)}.npz"


_STORES: WeakKeyDictionary[UserCode, Store] = WeakKeyDictionary()


def store_of(user: UserCode, settings: Settings) -> Store | None:
    """Return the run's store, if it was asked to keep one."""
    if settings.resume is None:
        return None
    if user not in _STORES:
        sandbox = box.current()
        code = fingerprint([*user.functions.values(), user.model], sandbox.watcher.programs if sandbox else ())
        _STORES[user] = Store(Path(settings.resume), settings, code)
    return _STORES[user]


def resume_folders(settings: Settings) -> list[Path]:
    """Make the folder that results go to, if they are to be kept, so that the sandbox can let them through."""
    return [] if settings.resume is None else [_made(Path(settings.resume, FORMAT))]


def _made(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot keep results in {folder}: {error.strerror}") from None
    return folder


def replicates(result: Result) -> int:
    """Count the rows of a result."""
    return len(next(iter(result.values())))


def _digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=16).hexdigest()


def fingerprint(functions: Sequence[Any], programs: Iterable[str]) -> str:
    """Digest the `functions` as they are in memory, the files of all that they use or import, and the `programs`.

    A file is not enough, as it may have been edited since it was imported. Memory is not enough either, as a module
    may be imported only in a branch that few data sets take.
    """
    reach = reachable(functions)
    codes = [function.__code__ for function in reach.functions]
    settings = [repr(v.value) for v in reach.variables if type(v.value) in (bool, int, float, str)]
    scripts = [str(value) for value in reach.values if isinstance(value, Path) and value.suffix in (".py", ".ipynb")]
    used = filter(None, map(_file_of, [*reach.values, *reach.modules]))
    imported = (file for code in codes for file in _imported_by(code))
    read = _with_their_imports({*scripts, *programs, *imported, *used})
    parts = [*sorted(map(_instructions, codes)), *sorted(map(real_paths, settings)), *sorted(map(_content, read))]
    return _digest(parts)


def _instructions(code: CodeType) -> str:
    def constants(part: CodeType) -> list[str]:
        plain = (value for value in part.co_consts if not isinstance(value, CodeType))
        return [repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value) for value in plain]

    return repr([(part.co_code, part.co_names, constants(part)) for part in codes_in(code)])


def _file_of(value: Any) -> str:
    """Return the file in which a module, a function or a class is written, unless that is one of ours."""
    if isinstance(value, FunctionType | type):
        value = sys.modules.get(value.__module__)
    if not isinstance(value, ModuleType) or is_our_module(value.__name__):
        return ""
    return str(vars(value).get("__file__") or "")


def _imported_by(code: CodeType) -> Iterator[str]:
    """Yield the user's files that the code imports. Nothing is imported to find them."""
    folder = os.path.dirname(code.co_filename)
    for name in _names_imported(code):
        places = [Path(folder, *name.split("."))]
        with suppress(ImportError, ValueError, AttributeError):
            if (spec := importlib.util.find_spec(name.partition(".")[0])) and spec.origin:
                places.append(Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin))
        for place in (place for place in places if not is_library(str(place)) and not is_our_module(name)):
            found = place.rglob("*.py") if (place / "__init__.py").is_file() else [place, place.with_suffix(".py")]
            yield from (str(file) for file in found if file.is_file() and file.suffix in (".py", ".so", ".pyd"))


@lru_cache(maxsize=1024)
def _names_imported(code: CodeType) -> frozenset[str]:
    steps = (step for part in codes_in(code) for step in dis.get_instructions(part))
    return frozenset(step.argval for step in steps if step.opname in ("IMPORT_NAME", "IMPORT_FROM") and step.argval)


def _with_their_imports(first: set[str]) -> set[str]:
    waiting, found = list(first), set[str]()
    while waiting:
        file = real_paths(os.path.abspath(waiting.pop()))
        if file not in found and os.path.isfile(file):
            found.add(file)
            if (tree := _tree(file)) is not None:
                waiting += _imported_by(compile(tree, file, "exec", dont_inherit=True))
    return found


def _tree(file: str) -> ast.Module | None:
    with suppress(SyntaxError, ValueError):
        if file.endswith(".py") and not is_library(file):
            return ast.parse(Path(file).read_bytes())
    return None


def _content(file: str) -> str:
    if (tree := _tree(file)) is not None:
        return ast.dump(tree)
    with open(file, "rb") as stream:
        return hashlib.file_digest(stream, "blake2b").hexdigest()
