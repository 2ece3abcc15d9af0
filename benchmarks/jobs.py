"""Two jobs against one, on samplers that take a millisecond a call. Starting the workers is included.

    python -m benchmarks.jobs [--effort standard] [--only A,B] [CASE ...]

`schools` has slice updates, which only sampling can test. `normal` passes the audit, an update in each worker, and then
needs little sampling.
"""

import argparse
import time

from joblib.externals.loky import get_reusable_executor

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


def compare(name: str, **options: str) -> bool:
    """Print the times, and tell whether the findings are identical."""
    model, quick = specimen(name)
    sampler = md.Sampler(map(slowed, quick.updates))
    md.check(model, quick, **options | {"effort": "quick"})  # so that neither run pays for this process's imports
    one, two = (md.check(model, sampler, n_jobs=n, **options) for n in (1, 2))
    get_reusable_executor(reuse=True).shutdown()  # so that the next case starts its own workers
    identical = (one.findings, one.checks) == (two.findings, two.checks)
    print(
        f"{name:10}{one.cost.update_calls:>8,} calls; one job {one.cost.seconds:.1f} s, two {two.cost.seconds:.1f} s; "
        f"speed-up {one.cost.seconds / two.cost.seconds:.2f}; findings {'identical' if identical else 'DIFFER'}",
        flush=True,
    )
    return identical


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["schools", "normal"])
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--only")
    options = parser.parse_args()
    raise SystemExit(False in [compare(name, effort=options.effort, only=options.only) for name in options.cases])


if __name__ == "__main__":
    main()
