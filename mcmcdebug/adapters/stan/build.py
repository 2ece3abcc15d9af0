"""Compile a Stan program with CmdStan, once, and keep the executable in the user's cache folder."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

from mcmcdebug.adapters.optional import library
from mcmcdebug.adapters.stan import program
from mcmcdebug.core.errors import UsageError

_INSTALL = (
    "Install it with `python -m cmdstanpy.install_cmdstan`, or with `conda install -c conda-forge cmdstan`; "
    "if it is installed already, set CMDSTAN to its folder"
)
_EXE = ".exe" if os.name == "nt" else ""
# The C++ compiler's own complaint is near the end of what make prints.
_LINES_SHOWN = 12


def cmdstan() -> Path:
    """Return CmdStan's folder, or say how to install it."""
    cmdstanpy = library("cmdstanpy")
    try:
        return Path(cmdstanpy.cmdstan_path())
    except ValueError:
        raise UsageError(f"from_stan needs CmdStan, which was not found. {_INSTALL}") from None


def declared(file: Path) -> dict[str, Any]:
    """Return stanc's account of a program's ``inputs`` and ``parameters``, or refuse it with stanc's message."""
    stanc = cmdstan() / "bin" / f"stanc{_EXE}"
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, file.name)  # stanc refuses the byte-order mark that some editors write
        copy.write_text(program.text_of(file), encoding="utf-8")
        command = [str(stanc), "--info", "--include-paths=.", str(copy)]
        done = subprocess.run(command, cwd=file.parent, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise UsageError(f"{file.name} does not compile:\n\n{done.stderr.replace(str(copy), file.name).strip()}")
    return dict(json.loads(done.stdout))


def executable(text: str) -> Path:
    """Return the executable of a program, which can also serve its density. It is built unless the cache has it."""
    import cmdstanpy

    server = files(__package__).joinpath("server.hpp").read_text(encoding="utf-8")
    key = hashlib.sha256(repr((text, server, str(cmdstan()), cmdstanpy.cmdstan_version())).encode()).hexdigest()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mcmcdebug", "stan")
    kept = cache.absolute() / f"{key[:32]}{_EXE}"
    if kept.exists():
        return kept
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as beside, tempfile.TemporaryDirectory() as folder:
            # Only a move within one file system is atomic.
            os.replace(shutil.copy(_compiled(Path(folder), text, server), beside), kept)
    except OSError as error:
        raise UsageError(f"cannot keep the compiled model in {cache} ({error}); set XDG_CACHE_HOME") from None
    return kept


def _compiled(folder: Path, text: str, server: str) -> str:
    import cmdstanpy

    source, header = folder / "model.stan", folder / "server.hpp"
    source.write_text(text, encoding="ascii", errors="replace")
    header.write_text(server, encoding="ascii")
    # conda's CmdStan links only with conda's compiler, which make does not know of unless the environment is active.
    own = [] if "CXX" in os.environ else sorted(cmdstan().parent.glob("*-conda-*-c++"))
    try:
        with cmdstanpy.disable_logging():
            options = {"CXX": str(own[0])} if own else {}
            return str(cmdstanpy.compile_stan_file(source, user_header=header, cpp_options=options))
    except ValueError as error:
        end = "\n".join(line[:300] for line in str(error).strip().splitlines()[-_LINES_SHOWN:])
        raise UsageError(f"the Stan program is valid, but CmdStan could not build it:\n\n{end}") from None
