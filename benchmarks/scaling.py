"""Time and peak memory at the usual large size and at ten times that, each in a process of its own.

python -m benchmarks.scaling [--coordinates 10000] [--rows 100000] [--effort standard] [check] [chains]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter

import numpy as np

import mcmcdebug as md

CHAINS, COLUMNS = 4, 10


def check(size: int, effort: str) -> md.Report:
    """Every check, on Gibbs updates for `size` effects and their mean."""

    def simulate(rng):
        mu = rng.normal()
        theta = mu + rng.standard_normal(size)
        return {"mu": mu, "theta": theta}, theta + rng.standard_normal(size)

    def log_joint(params, y):
        effects, errors = params["theta"] - params["mu"], y - params["theta"]
        return -0.5 * (params["mu"] ** 2 + effects @ effects + errors @ errors)

    def update_theta(params, y, rng):
        return {"theta": (y + params["mu"]) / 2 + 0.5**0.5 * rng.standard_normal(size)}

    def update_mu(params, y, rng):
        return {"mu": rng.normal(params["theta"].sum() / (size + 1), (size + 1) ** -0.5)}

    return md.check(md.Model(simulate, log_joint), md.Sampler([update_theta, update_mu]), effort=effort)


def write_chains(rows: int, folder: str) -> list[Path]:
    """Write `rows` draws in all, as a CSV file for each chain."""
    paths = [Path(folder, f"{chain}.csv") for chain in range(CHAINS)]
    header = ",".join(["lp__", *(f"theta.{index + 1}" for index in range(COLUMNS))])
    for seed, path in enumerate(paths):
        x = np.random.default_rng(seed).standard_normal((rows // CHAINS, COLUMNS))
        np.savetxt(path, np.c_[-0.5 * (x**2).sum(axis=1), x], fmt="%.8g", delimiter=",", header=header, comments="")
    return paths


def measure(job: str, size: int, effort: str) -> tuple[str, float, float]:
    """Return the verdict, the seconds, and this process's peak memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        paths = write_chains(size, folder) if job == "chains" else []
        began = perf_counter()
        report = md.check_chains(paths) if paths else check(size, effort)
        seconds = perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return report.verdict, seconds, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=["chains", "check"])
    parser.add_argument("--coordinates", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--effort", default="standard")
    options = parser.parse_args()
    for job in options.jobs:
        usual, unit = {"chains": (options.rows, "rows"), "check": (options.coordinates, "coordinates")}[job]
        costs = []
        for size in (usual, 10 * usual):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                verdict, *cost = process.submit(measure, job, size, options.effort).result()
            costs.append(cost)
            print(f"{job:7}{size:>10,} {unit:12}{cost[0]:8.1f} s{cost[1]:8.0f} MB  {verdict}", flush=True)
        time, memory = np.divide(costs[1], costs[0])
        print(f"{job:7}at ten times the size, {time:.1f} times the time and {memory:.1f} times the memory\n")


if __name__ == "__main__":
    main()
