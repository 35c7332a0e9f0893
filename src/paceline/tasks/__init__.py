"""Models with their losses, in the form that the engine trains."""
