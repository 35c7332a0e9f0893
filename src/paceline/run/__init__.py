"""Run folders and model folders, for any model family."""
