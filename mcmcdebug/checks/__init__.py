"""The checks, a file each.

Each has ``run(study)``, which yields records as it goes, so that an interrupted run keeps what is known. It raises
`Skip` where it does not apply. It yields an `Entry` for all that it tested and for all that it left out.
"""

FAULT_CHECKS = ("contract", "audit", "density", "invariance", "movement", "greedy", "calibration")
ADVICE_CHECKS = (
    "prior_predictive",
    "recovery",
    "identifiability",
    "trace",
    "mixing",
    "tuning",
    "posterior_predictive",
)
CHECKS = FAULT_CHECKS + ADVICE_CHECKS

# Each statistical check's fixed share of alpha. A sampler has either updates or a fit, so the last two never both run.
SHARES = {"density": 0.3, "invariance": 0.7, "calibration": 0.7}
