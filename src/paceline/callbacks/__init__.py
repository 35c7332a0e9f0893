"""What follows a run from outside: progress bars and trackers. None of them can change or stop it."""
