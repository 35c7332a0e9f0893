"""The members of an ensemble, and how each is fitted, stored and run. Only `network/` imports torch."""
