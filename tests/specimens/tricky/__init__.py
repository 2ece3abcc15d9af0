"""Samplers written to trip the audit. Each function returns (model, sampler).

Those with a `culprit` are wrong. The rest are right, and must get no fault. The labels are model-labelled.
"""

from tests.specimens.tricky import blocks, discrete, draws, labels, objects, proposals, sign_switches, steps
from tests.specimens.tricky.common import TRICKY

__all__ = ["TRICKY", "blocks", "discrete", "draws", "labels", "objects", "proposals", "sign_switches", "steps"]
