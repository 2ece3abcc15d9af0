"""Write a file so that a reader never sees half of one."""

import os
import uuid
from os import PathLike
from pathlib import Path

from mcmcdebug.core.errors import UsageError


def writable(path: str | PathLike[str]) -> Path:
    """Return the absolute path, or raise `UsageError` if a file plainly cannot be written there."""
    target = Path(path).absolute()
    if os.path.isdir(target):
        raise UsageError(f"cannot write {path}: it is a folder, and a file name was expected")
    if not os.path.isdir(target.parent):
        raise UsageError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if not os.access(target if os.path.exists(target) else target.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: permission denied")
    return target


def write(path: str | PathLike[str], content: str | bytes) -> None:
    """Replace the file at `path` in one step."""
    target = writable(path)
    content = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    try:
        if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
            target.write_bytes(content)
            return
        target = target.resolve()
        draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            draft.write_bytes(content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
