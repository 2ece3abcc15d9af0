"""The line between our code and the user's, so that an error can be laid at the right door.

Both sides are known by their frames and module names, never by where a file lies.
"""

import os
import sys
import sysconfig
import traceback
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, TypeVar

from mcmcdebug.core.errors import Refusal
from mcmcdebug.core.marks import Line, real_paths

Result = TypeVar("Result")
Frames = list[tuple[FrameType, int]]
"""A stack, the outermost frame first, each with the line that it is at."""

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_GENERAL_LIBRARIES = frozenset(
    {"numpy", "scipy", "pandas", "sklearn", "numba", "jax", "torch"}
    | {"joblib", "tqdm", "rich", "matplotlib", "mcmcdebug"}
)
# Deep recursion would fill the screen; the innermost frames are the ones that matter.
_MOST_FRAMES = 12


def enter(function: Callable[..., Result], *args: Any) -> Result:
    """Make one guarded call of the user's code. This frame marks the top of the user's stack."""
    return function(*args)


ENTRY = enter.__code__


def delegate(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Call something on the user's behalf, from a kernel, an adapter or the tape. What it raises is not our bug."""
    return function(*args, **kwargs)


def is_ours(frame: FrameType) -> bool:
    """Tell whether a frame runs mcmcdebug's own code."""
    return is_our_module(str(frame.f_globals.get("__name__")))


def is_users(frame: FrameType) -> bool:
    """Tell whether a frame runs code that is neither ours nor a library's."""
    return not is_ours(frame) and not _in_library(frame)


def _in_library(frame: FrameType) -> bool:
    """The code of a Cython frame names a source file that is nowhere on disk, but its module has a real one."""
    if str(frame.f_globals.get("__name__")).startswith("namedtuple_"):  # Python wrote it, and gave it no file
        return True
    return is_library(frame.f_code.co_filename) or is_library(str(frame.f_globals.get("__file__")))


def is_our_module(name: str) -> bool:
    """Tell whether a module is part of mcmcdebug."""
    return name.partition(".")[0] == "mcmcdebug"


def users_modules() -> list[ModuleType]:
    """Return the loaded modules that are neither ours nor a library's. It wakes no lazy one, as `getattr` would."""
    loaded = ((name, module) for name, module in list(sys.modules.items()) if type(module) is ModuleType)
    files = ((module, vars(module).get("__file__")) for name, module in loaded if not is_our_module(name))
    return [module for module, file in files if isinstance(file, str) and not is_library(file)]


def is_library(file: str) -> bool:
    """Tell whether a file belongs to Python or to an installed library."""
    return file.startswith((_STANDARD_LIBRARY, "<frozen ")) or "site-packages" in file or "dist-packages" in file


def is_general_library(module: str) -> bool:
    """Tell whether a module is Python's, ours, or of a library that holds no user's sampler."""
    top = module.partition(".")[0]
    in_python = top in sys.stdlib_module_names and is_library(getattr(sys.modules.get(top), "__file__", "<frozen "))
    return in_python or top in _GENERAL_LIBRARIES


def is_our_bug(error: BaseException) -> bool:
    """Tell whether, libraries apart, an error was raised in one of our frames, and not on purpose."""
    if isinstance(error, Refusal):
        return False
    for frame, _ in reversed(frames_of(error)):
        if is_ours(frame):
            return frame.f_globals is not globals()
        if not _in_library(frame):
            return False
    return False


def users_frames(frames: Frames) -> str:
    """Format those of a stack's frames that are not our own."""
    theirs = [(frame, line) for frame, line in frames if not is_ours(frame)]
    theirs = [(frame, line) for frame, line in theirs if not frame.f_code.co_filename.startswith("<frozen ")]
    return real_paths("".join(traceback.StackSummary.extract(theirs[-_MOST_FRAMES:]).format()))


def users_part(frames: Frames) -> Frames:
    """Return the frames of a stack that the user wrote, the innermost first.

    If the first function on it is in an installed package, that package is the sampler, and so is theirs.
    """
    named = (frame for frame, _ in frames if not is_ours(frame) and frame.f_code.co_name != "<lambda>")
    package = next(map(_package, named), "")
    own = None if is_general_library(package) else package
    return [(frame, line) for frame, line in reversed(frames) if is_users(frame) or _package(frame) == own]


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def users_lines(frames: Frames) -> tuple[Line, ...]:
    """Return the lines of a stack that the user wrote, the innermost first."""
    return tuple(Line(frame.f_code.co_filename, number) for frame, number in users_part(frames) if number)


def running_lines() -> list[Line]:
    """Return the user's lines that the call in progress has come to, the innermost first."""
    frames = reversed(call_stack(sys._getframe()))
    return [Line(frame.f_code.co_filename, number) for frame, number in frames if is_users(frame)]


def call_stack(frame: FrameType | None) -> Frames:
    """Return the stack of the guarded call that a frame is in, down to that frame."""
    frames = []
    while frame is not None and frame.f_code is not ENTRY:
        frames.append((frame, frame.f_lineno))
        frame = frame.f_back
    return frames[::-1]


def frames_of(error: BaseException) -> Frames:
    """Return the stack at which an error was raised."""
    return list(traceback.walk_tb(error.__traceback__))


def users_traceback(error: BaseException) -> str:
    """Format an error with the frames that are not our own."""
    return "".join([users_frames(frames_of(error)), *traceback.format_exception_only(error)]).rstrip()
