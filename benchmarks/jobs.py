"""Two jobs against one, on a sampler that takes a millisecond a call. Starting the workers is included.

python -m benchmarks.jobs [--effort standard] [--only A,B]
"""

import argparse
import time

import mcmcdebug as md
from tests.specimens import specimen


def slowed(update: md.Update) -> md.Update:
    """Burn a millisecond of CPU first: a sleep would overlap even on one core."""

    def slow(params, data, rng):
        until = time.thread_time() + 1e-3
        while time.thread_time() < until:
            pass
        return update(params, data, rng)

    return md.Update(slow, name=update.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--only")
    options = parser.parse_args()
    model, quick = specimen("normal")
    sampler = md.Sampler(map(slowed, quick.updates))
    md.check(model, quick, effort="quick", only=options.only)  # so that neither run pays for this process's imports
    one, two = (md.check(model, sampler, effort=options.effort, only=options.only, n_jobs=n) for n in (1, 2))
    for label, report in {"one job": one, "two jobs": two}.items():
        print(f"{label:9} {report.cost.seconds:6.1f} s  {report.cost.update_calls:,} calls  {report.verdict}")
    identical = (one.findings, one.checks) == (two.findings, two.checks)
    print(f"speed-up  {one.cost.seconds / two.cost.seconds:6.2f}    findings {'identical' if identical else 'DIFFER'}")
    raise SystemExit(not identical)


if __name__ == "__main__":
    main()
