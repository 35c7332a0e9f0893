"""The command-line interface: argument parsing, progress display and exit codes."""
