import os
import sys

# `python -m` puts the working folder first, where a user's `random.py` would hide the standard library's.
if not sys.flags.safe_path and sys.path[0] == os.getcwd():
    sys.path.append(sys.path.pop(0))

from paceline.cli.main import main

main()
