"""A verdict on PyMC's step methods on eight schools, against simulation-based calibration with simuk.

    pip install simuk
    python -m benchmarks.pymc_simuk [--fits 5] [--effort standard] [STEP ...]

A few of simuk's fits are timed, with its default settings, and scaled to its default of 1,000. Our times include
compiling; simuk's first fit, which fills the compiler's cache, is left out.
"""

import argparse
import runpy
from pathlib import Path
from time import perf_counter

import pymc as pm
import simuk

import mcmcdebug as md

DEFAULT_FITS = 1000


def main() -> None:
    recipe = runpy.run_path(str(Path(__file__).parents[1] / "recipes" / "pymc_step.py"))
    steps = {"NUTS": pm.NUTS, "Metropolis": pm.Metropolis, "Slice": pm.Slice, "no-Hastings": recipe["steps"]}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", nargs="*", default=list(steps), help=", ".join(steps))
    parser.add_argument("--fits", type=int, default=5)
    parser.add_argument("--effort", default="standard")
    options = parser.parse_args()
    for fits in (1, options.fits):
        began = perf_counter()
        simuk.SBC(recipe["schools"], num_simulations=fits, seed=1, progress_bar=False).run_simulations()
        each = (perf_counter() - began) / fits
    print(f"simuk: {each:.2f} s a fit over {options.fits} fits, so {DEFAULT_FITS * each:,.0f} s for {DEFAULT_FITS:,}")
    for name in options.steps:
        began = perf_counter()
        report = md.check(*md.adapters.from_pymc(recipe["schools"], steps[name]), effort=options.effort)
        seconds = perf_counter() - began
        blamed = ", ".join(finding.culprit for finding in report.findings if finding.severity == "fault")
        print(
            f"{name:12} {report.verdict:5} {seconds:6.1f} s  1/{DEFAULT_FITS * each / seconds:.0f} of simuk's time  "
            f"{report.cost.update_calls:,} calls  {blamed}",
            flush=True,
        )


if __name__ == "__main__":
    main()
