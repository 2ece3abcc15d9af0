"""Keep the user's code from writing through files that it opened before the check, as a module may at its import."""

import gc
import io
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UsageError
from mcmcdebug.execution.sandbox.writes import Watcher


@contextmanager
def protected(values: Iterable[Any], watcher: Watcher) -> Iterator[None]:
    """Send the files among `values` to copies, and make memory maps read-only.

    Raises
    ------
    UsageError
        For an HDF5 file or a database, whose library keeps part of the file in memory and would not bear a swap.
    """
    with ExitStack() as stack:
        for value in values:
            if isinstance(value, np.memmap):
                if value.mode in ("r+", "w+") and value.flags.writeable and _is_kept(value.filename, watcher):
                    watcher.read_only.append(str(value.filename))
                    stack.callback(value.setflags, write=True)
                    value.setflags(write=False)
            elif (path := _library_file(value)) and _is_kept(path, watcher):
                raise UsageError(
                    f"your code holds {path} open for writing, and a check would write made-up results to it. Open it "
                    "read-only, or inside the function that uses it; or use `mcmcdebug check`, which imports your "
                    "file in a scratch copy of its folder"
                )
            elif (file := _file_in(value)) and _is_kept(file.name, watcher):
                stack.enter_context(_diverted(file))
        yield


def _is_kept(path: Any, watcher: Watcher) -> bool:
    return not isinstance(path, int | None) and not watcher.is_writable(os.path.realpath(path))


def _library_file(value: Any) -> str:
    h5py, sqlite = sys.modules.get("h5py"), sys.modules.get("sqlite3")
    if h5py and isinstance(value, h5py.HLObject) and value and value.file.mode == "r+":
        return str(value.file.filename)
    if sqlite and isinstance(value, sqlite.Connection | sqlite.Cursor):
        with suppress(sqlite.Error):  # it is closed
            return str(getattr(value, "connection", value).execute("pragma database_list").fetchone()[2])
    return ""


def _file_in(value: Any) -> Any:
    """Return the file on disk that a value writes to. A `csv.writer` shows its own only to the garbage collector."""
    if type(value).__module__ == "_csv":
        value = next((part.__self__ for part in gc.get_referents(value) if hasattr(part, "__self__")), None)
    if not isinstance(value, io.IOBase) or not hasattr(value, "name"):
        return None
    with suppress(OSError, ValueError):  # it is closed, or is held in memory
        if value.writable() and value.fileno() > 2 and stat.S_ISREG(os.fstat(value.fileno()).st_mode):
            return value
    return None


@contextmanager
def _diverted(file: Any) -> Iterator[None]:
    file.flush()
    descriptor = file.fileno()
    position, real = os.lseek(descriptor, 0, os.SEEK_CUR), os.dup(descriptor)
    with tempfile.TemporaryFile(buffering=0) as copy:
        if file.readable():
            with open(real, "rb", buffering=0, closefd=False) as source:
                source.seek(0)
                shutil.copyfileobj(source, copy)
                source.seek(position)
        copy.seek(position)
        os.dup2(copy.fileno(), descriptor, inheritable=False)
    try:
        yield
    finally:
        if not file.closed:
            file.flush()
            os.dup2(real, descriptor, inheritable=False)
        os.close(real)
