"""The density of ``simulate``, found by replaying it with its draws forced.

`change_of_variables` learns from `pilot_runs` which draw gives which number of the result, `inverting` finds `links`
that turn those numbers back into draws, and `density` adds up the draws' log densities. What a draw that cannot be
recovered costs is worked out in `latents`. `comparison` holds the density against ``log_joint``, and `difference` says
how they differ.
"""
