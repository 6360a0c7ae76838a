"""Binds the socket, and runs the application under Uvicorn until a stop signal."""

import errno
import logging
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import uvicorn

from rhotl.classifier.base import Classifier
from rhotl.errors import RhotlError
from rhotl.server.app import create_app
from rhotl.server.config import TOKEN_VARIABLE, ServerConfig
from rhotl.server.service import InferenceService
from rhotl.server.validation import is_loopback_address
from rhotl.utils.console import catch_stop_signals

logger = logging.getLogger("rhotl")

_DRAIN_TIMEOUT_SECONDS = 25  # Kubernetes kills a pod 30 seconds after SIGTERM by default.
_BACKLOG = 2048


def read_token() -> str | None:
    """Returns the bearer token from the environment, or None if the variable is unset."""
    if TOKEN_VARIABLE not in os.environ:
        return None
    token = os.environ[TOKEN_VARIABLE].strip()
    # An empty value is usually a secret that failed to load, and must not turn authentication off.
    if not (token and token.isascii() and token.isprintable()):
        raise RhotlError(
            f"{TOKEN_VARIABLE} is empty or not printable ASCII; set it to a secret, or unset it."
        )
    return token


def open_listener(config: ServerConfig, token: str | None) -> socket.socket:
    """Binds the server's socket.

    Args:
        config: Gives the host and port.
        token: The result of `read_token`.

    Returns:
        The listening socket.

    Raises:
        RhotlError: The address cannot be bound, or would expose an unauthenticated server.
    """
    try:
        addresses = socket.getaddrinfo(config.host, config.port, type=socket.SOCK_STREAM)
        family, *_, address = min(addresses)  # IPv4, where a name such as localhost has both.
        if not (is_loopback_address(str(address[0])) or token or config.allow_unauthenticated):
            raise RhotlError(
                f"--host={config.host} is reachable from other machines. Set {TOKEN_VARIABLE} to "
                "a secret bearer token, or pass --allow_unauthenticated."
            )
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise RhotlError(
                f"Port {config.port} of {config.host} is in use; choose another with --port."
            ) from error
        raise RhotlError(
            f"Cannot bind --host={config.host} --port={config.port}: {error}."
        ) from error


def create_server(
    service: InferenceService, config: ServerConfig, token: str | None, listener: socket.socket
) -> uvicorn.Server:
    """Creates a Uvicorn server.

    Args:
        service: The model and its queues.
        config: The server's settings.
        token: The result of `read_token`.
        listener: The result of `open_listener`.

    Returns:
        The server, not yet running.
    """
    return uvicorn.Server(
        uvicorn.Config(
            create_app(service, config, token, is_loopback_address(listener.getsockname()[0])),
            access_log=False,  # A URL may hold review text.
            log_config=None,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            backlog=_BACKLOG,
            timeout_graceful_shutdown=_DRAIN_TIMEOUT_SECONDS,
        )
    )


def run_server(
    model: Classifier, config: ServerConfig, token: str | None, listener: socket.socket
) -> None:
    """Serves `model` until SIGTERM or SIGINT, then finishes the accepted requests and returns.

    Args:
        model: The classifier. It is warmed up while `/health` answers 503.
        config: The server's settings.
        token: The result of `read_token`.
        listener: The result of `open_listener`.
    """
    service = InferenceService(model, config)
    server = create_server(service, config, token, listener)
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def warm_up() -> None:
        try:
            service.warm_up()
        except Exception:
            server.should_exit = True
            raise
        if not server.should_exit:
            logger.info(f"Ready at {url}")

    # Uvicorn re-raises the signal after draining; catching it gives exit status 0.
    with catch_stop_signals(), ThreadPoolExecutor(1) as executor:
        logger.info("Warming up the model.")
        warm_up_future = executor.submit(warm_up)
        server.run([listener])
        warm_up_future.result()
    logger.info("Stopped.")
