"""Check the parts of Hamiltonian code: the gradient, and the integrator."""

from mcmcdebug.hamiltonian_check.gradient import check_gradient
from mcmcdebug.hamiltonian_check.integrator import check_integrator

__all__ = ["check_gradient", "check_integrator"]
