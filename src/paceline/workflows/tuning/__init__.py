"""The `tune` command, a hyperparameter search. `search.py` is the entry point."""
