"""The `serve` command."""

import ipaddress
import signal
import socket
from collections.abc import Sequence

from paceline import notices, storage
from paceline.errors import PacelineError, import_extra
from paceline.serving.bodies import Limits

SHUTDOWN_SECONDS = 10


def serve(run: str, overrides: Sequence[str], host: str, port: int, limits: Limits, trust_code: bool) -> None:
    """Serve a run's model over HTTP until a signal arrives. Requests in progress are answered first."""
    uvicorn = import_extra("uvicorn", "serve", "Serving")
    import_extra("fastapi", "serve", "Serving")
    from paceline.families import open_model
    from paceline.serving.app import build_app

    with _bind_socket(host, port) as listener:  # Bind first, since a model can take seconds to load.
        _, model = open_model(run, overrides, trust_code)
        name = storage.name_of(storage.redact(storage.resolve(run)))
        app = build_app(model, name, limits)
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        address, port = listener.getsockname()[:2]
        try:
            listener.listen(config.backlog)
        except OSError as error:
            raise _make_listen_error(host, port, error) from None
        if not ipaddress.ip_address(address).is_loopback:
            notices.warn(
                f"Anyone who can reach {address} can use this model: the server asks for no password."
            )
        notices.inform(f"Serving {name} at http://{f'[{address}]' if ':' in address else address}:{port}")
        # uvicorn stops on SIGINT and then raises it again, which a background job would inherit as ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with notices.silence():  # Warnings about one request's rows do not belong in the server's log.
            uvicorn.Server(config).run([listener])


def _bind_socket(host: str, port: int) -> socket.socket:
    """Return a TCP socket that is bound to the address, preferring IPv4, but is not yet listening."""
    listener = None
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
        # With the protocol named, asyncio turns off Nagle's algorithm, which would delay each answer 40 ms.
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        if listener:
            listener.close()
        raise _make_listen_error(host, port, error) from None
    return listener


def _make_listen_error(host: str, port: int, error: Exception) -> PacelineError:
    cause = getattr(error, "strerror", None) or error
    return PacelineError(f"{host}:{port}: cannot listen here: {cause}. Choose another --port or --host.")
