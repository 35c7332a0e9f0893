"""Permutation importance, partial dependence and per-row attributions, all of the whole ensemble."""
