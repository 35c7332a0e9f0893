"""Settings chosen from the measured shape of the data, never from its name."""
