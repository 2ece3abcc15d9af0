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
