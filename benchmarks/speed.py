"""CPU time of `mcmcdebug check` on some files, beside an earlier commit. With no file, on a few made-up samplers.

    python -m benchmarks.speed [FILE ...] [--against COMMIT] [-- FLAG ...]

The made-up ones are a sweep of 4 and of 40 steps; a hierarchy, then with ten times the data, the params, and both; and
a probit Gibbs sampler that draws 200 latent values one by one.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]

PROBIT = """
import numpy as np
from scipy.special import ndtr, ndtri
import mcmcdebug as md

made = np.random.default_rng(0)
X = np.column_stack([np.ones(200), made.normal(size=(200, 2))])
data = X @ [0.3, 1.0, -0.5] + made.normal(size=200) > 0
V = np.linalg.inv(X.T @ X + np.eye(3) / 25)

def gibbs(y, rng, sweeps=1000):
    beta, z, chain = np.zeros(3), np.zeros(200), []
    for _ in range(sweeps):
        for i in range(200):
            mean, side = X[i] @ beta, 1 if y[i] else -1
            z[i] = mean - side * ndtri(rng.random() * ndtr(side * mean))
        beta = rng.multivariate_normal(V @ X.T @ z, V)
        chain.append(beta)
    return chain

def log_joint(p, y):
    if np.any((p["z"] > 0) != y):
        return -np.inf
    return -p["beta"] @ p["beta"] / 50 - np.sum((p["z"] - X @ p["beta"]) ** 2) / 2

sampler = md.Loop(gibbs)
"""


def steps(count: int) -> str:
    names = [f"x{i}" for i in range(count)]
    draws = "".join(f"        {name} = rng.normal(y[{i}] / 2, 0.5**0.5)\n" for i, name in enumerate(names))
    return f"""
import numpy as np
import mcmcdebug as md

def simulate(rng):
    x = rng.normal(size={count})
    return dict(zip({names}, x)), rng.normal(x)

def log_joint(p, y):
    x = np.array(list(p.values()))
    return -np.sum(x**2 + (y - x) ** 2) / 2

def gibbs(y, rng):
    {" = ".join(names)} = 0.0
    for _ in range(1000):
{draws}
sampler = md.Loop(gibbs)
"""


def groups(count: int, size: int) -> str:
    """A hierarchy of `count` means, each with `size` observations, and a Metropolis step for their spread."""
    return f"""
import numpy as np
import mcmcdebug as md

def simulate(rng):
    tau = np.exp(rng.normal(0, 0.5))
    mu = rng.normal(0, tau, {count})
    return {{"tau": tau, "mu": mu}}, rng.normal(mu[:, None], 1, ({count}, {size}))

def log_prior(tau, mu):
    return -2 * np.log(tau) ** 2 - (1 + len(mu)) * np.log(tau) - mu @ mu / tau**2 / 2

def log_joint(p, y):
    return log_prior(p["tau"], p["mu"]) - np.sum((y - p["mu"][:, None]) ** 2) / 2

def gibbs(y, rng):
    tau = 1.0
    for _ in range(1000):
        var = 1 / (y.shape[1] + tau**-2)
        mu = rng.normal(var * y.sum(axis=1), var**0.5)
        new = tau * np.exp(rng.normal(0, len(mu) ** -0.5))
        if np.log(rng.random()) < log_prior(new, mu) - log_prior(tau, mu) + np.log(new / tau):
            tau = new

sampler = md.Loop(gibbs)
"""


MADE_UP = {
    "steps4": steps(4),
    "steps40": steps(40),
    "groups": groups(20, 50),
    "groups_more_data": groups(20, 500),
    "groups_more_params": groups(200, 5),
    "groups_more_of_both": groups(200, 500),
    "probit": PROBIT,
}


def cost(package: Path, file: Path, flags: list[str]) -> tuple[float, float, int]:
    """Return the CPU seconds, the peak memory in MB and the exit code of one check."""
    compileall.compile_dir(package / "mcmcdebug", quiet=1)  # as pip does, even where Python may not write bytecode
    command = [sys.executable, "-m", "mcmcdebug", "check", file.name, *flags]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=file.parent, env=os.environ | {"PYTHONPATH": str(package)}, **quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, os.waitstatus_to_exitcode(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--against", metavar="COMMIT")
    cut = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options, flags = parser.parse_args(sys.argv[1:cut]), sys.argv[cut + 1 :]
    with tempfile.TemporaryDirectory() as name:
        folder, ratios = Path(name), []
        made_up = {} if options.files else {f"{name}.py": text for name, text in MADE_UP.items()}
        for file, text in made_up.items():
            (folder / file).write_text(text, encoding="utf-8")
        if options.against:
            (folder / "old").mkdir()
            archive = subprocess.check_output(["git", "archive", options.against, "mcmcdebug"], cwd=ROOT)
            subprocess.run(["tar", "x", "-C", folder / "old"], input=archive, check=True)
        for file in options.files or [folder / file for file in made_up]:
            seconds, memory, code = cost(ROOT, file.resolve(), flags)
            line = f"{'/'.join(file.parts[-2:]):50}{seconds:7.1f} s{memory:6.0f} MB  exit {code}"
            if options.against:
                before, _, code = cost(folder / "old", file.resolve(), flags)
                ratios.append(before / seconds)
                line += f"; before {before:7.1f} s, exit {code}: {ratios[-1]:.2f} times as fast"
            print(line, flush=True)
    if ratios:
        print(f"median: {statistics.median(ratios):.2f} times as fast")


if __name__ == "__main__":
    main()
