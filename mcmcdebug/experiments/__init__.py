"""Experiments whose results have mean zero if all is well, and the one engine that tests them."""
