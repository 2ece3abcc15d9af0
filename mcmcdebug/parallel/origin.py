"""Tell the user's own modules from installed libraries."""

import os
import sysconfig
from pathlib import Path
from types import ModuleType

_INSTALLED = (sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[1]) + os.sep)


def file_of(module: object) -> str:
    """Return a module's file, or "". It does not wake a lazy module, as `getattr` would."""
    if not issubclass(type(module), ModuleType):
        return ""
    return str(object.__getattribute__(module, "__dict__").get("__file__") or "")


def installed(file: str) -> bool:
    """Tell whether a file belongs to Python, to an installed library or to mcmcdebug."""
    return file.startswith((*_INSTALLED, "<frozen ")) or "site-packages" in file or "dist-packages" in file
