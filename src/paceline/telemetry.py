"""Switches off the usage reports that some libraries send by default."""

import os

_SWITCHES = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


def disable_telemetry() -> None:
    """Set the environment variables that turn off libraries' telemetry, unless the user has set them."""
    for name, value in _SWITCHES.items():
        os.environ.setdefault(name, value)
