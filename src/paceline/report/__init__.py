"""Build a run's report, which is one HTML page made from the run's folder alone."""
