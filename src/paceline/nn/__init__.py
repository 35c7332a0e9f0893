"""Network parts. They take plain arguments, and know no config and no files."""
