"""The training callbacks: progress bars and experiment trackers. None can change or stop a run."""
