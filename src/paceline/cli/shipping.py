"""The commands that judge and ship a trained model."""


def report() -> None:
    raise NotImplementedError


def compare() -> None:
    raise NotImplementedError


def export() -> None:
    raise NotImplementedError


def serve() -> None:
    raise NotImplementedError
