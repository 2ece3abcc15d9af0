"""Find the bug in an MCMC sampler.

Names are imported on first use, because pytest loads this package in every run.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcmcdebug.chains_check import check_chains as check_chains
    from mcmcdebug.clamping import clamp as clamp
    from mcmcdebug.draws import Draws as Draws
    from mcmcdebug.errors import UsageError as UsageError
    from mcmcdebug.hamiltonian_check import check_gradient as check_gradient
    from mcmcdebug.hamiltonian_check import check_integrator as check_integrator
    from mcmcdebug.kernel_check import check_kernel as check_kernel
    from mcmcdebug.model import Model as Model
    from mcmcdebug.reference_check import check_reference as check_reference
    from mcmcdebug.report import Report as Report
    from mcmcdebug.results import Finding as Finding
    from mcmcdebug.runner import check as check
    from mcmcdebug.sampler import Sampler as Sampler
    from mcmcdebug.sampler import Update as Update
    from mcmcdebug.sampler import WholeRun as WholeRun
    from mcmcdebug.sampling import sample as sample
    from mcmcdebug.testing import assert_acceptance_rate as assert_acceptance_rate
    from mcmcdebug.testing import assert_calibrated as assert_calibrated
    from mcmcdebug.testing import assert_density_matches_simulator as assert_density_matches_simulator
    from mcmcdebug.testing import assert_healthy_trace as assert_healthy_trace
    from mcmcdebug.testing import assert_kernel_correct as assert_kernel_correct
    from mcmcdebug.testing import assert_likelihood_nondecreasing_greedy as assert_likelihood_nondecreasing_greedy
    from mcmcdebug.testing import assert_matches_reference as assert_matches_reference
    from mcmcdebug.testing import assert_no_faults as assert_no_faults
    from mcmcdebug.testing import assert_recovers_truth as assert_recovers_truth
    from mcmcdebug.testing import assert_update_correct as assert_update_correct
    from mcmcdebug.testing import parametrize_with_checks as parametrize_with_checks
    from mcmcdebug.tuning import tune as tune
    from mcmcdebug.update_check import check_update as check_update

_MODULES = {
    "chains_check": ("check_chains",),
    "clamping": ("clamp",),
    "draws": ("Draws",),
    "errors": ("UsageError",),
    "hamiltonian_check": ("check_gradient", "check_integrator"),
    "kernel_check": ("check_kernel",),
    "model": ("Model",),
    "reference_check": ("check_reference",),
    "report": ("Report",),
    "results": ("Finding",),
    "runner": ("check",),
    "sampler": ("Sampler", "Update", "WholeRun"),
    "sampling": ("sample",),
    "testing": (
        "assert_acceptance_rate",
        "assert_calibrated",
        "assert_density_matches_simulator",
        "assert_healthy_trace",
        "assert_kernel_correct",
        "assert_likelihood_nondecreasing_greedy",
        "assert_matches_reference",
        "assert_no_faults",
        "assert_recovers_truth",
        "assert_update_correct",
        "parametrize_with_checks",
    ),
    "tuning": ("tune",),
    "update_check": ("check_update",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
_SUBMODULES = ("adapters", "kernels", "reference", "strategies", "targets")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(import_module(f"mcmcdebug.{_HOMES[name]}"), name)
    if name in _SUBMODULES:
        return import_module(f"mcmcdebug.{name}")
    raise AttributeError(f"module 'mcmcdebug' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
