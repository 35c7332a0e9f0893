"""The command line: arguments, progress display and exit codes."""
