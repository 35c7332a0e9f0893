"""Loading of user classes that a config names as `module:Class`."""

import importlib
import os
import sys
from typing import Any

from paceline.errors import PacelineError


def build_custom(path: str, **arguments: Any) -> Any:
    """Import the class named `module:Class`, also from the working folder, and call it with `arguments`."""
    module_name, _, name = path.partition(":")
    sys.path.append(os.getcwd())  # as `python script.py` would find it; the command's own path does not
    try:
        found: Any = importlib.import_module(module_name)
        for part in name.split("."):
            found = getattr(found, part)
    except (ImportError, AttributeError, ValueError) as error:
        raise PacelineError(
            f'Cannot import "{path}": {error}. Put the module in the working folder or on PYTHONPATH.'
        ) from None
    finally:
        sys.path.pop()
    try:
        return found(**arguments)
    except TypeError as error:
        raise PacelineError(
            f'Cannot build "{path}": {error}. It is called with the keywords '
            f"{', '.join(arguments) or 'none'}."
        ) from error
