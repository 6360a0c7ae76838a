"""Checks a request's host, token and body. No error message quotes the request."""

import asyncio
import contextlib
import hmac
import ipaddress
import json
import re

import pydantic
from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from rhotl.server.config import TOKEN_VARIABLE, ServerConfig
from rhotl.server.schemas import TextsRequest

BODY_TIMEOUT_SECONDS = 30
_BODY_FORMAT = 'Send UTF-8 JSON of the form {"texts": ["...", "..."]}.'
_HOST_PORT = re.compile(r":\d*$")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def is_loopback_address(host: str) -> bool:
    """Returns whether `host` is a loopback IP address; false for a host name."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return False


def check_local_request(request: Request, config: ServerConfig) -> None:
    """Keeps other sites' pages from using a loopback server, by DNS rebinding or a blind POST."""
    host = _get_host_name(request.headers.get("host", ""))
    allowed_hosts = map(_get_host_name, ("localhost", config.host, *config.allowed_host))
    if host not in allowed_hosts and not is_loopback_address(host):
        raise HTTPException(
            403, "The Host header is not a loopback name; permit it with --allowed_host."
        )
    if request.method == "POST" and request.headers.get("sec-fetch-site") == "cross-site":
        raise HTTPException(403, "A page of another site may not post to a loopback server.")


def check_token(request: Request, token: str) -> None:
    """Raises a 401 error unless the request has `token` as its bearer token."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    is_equal = hmac.compare_digest(credentials.strip().encode(), token.encode())
    if not is_equal or scheme.lower() != "bearer":
        raise HTTPException(
            401,
            f"Send the header Authorization: Bearer TOKEN, with the server's {TOKEN_VARIABLE}.",
            {"WWW-Authenticate": "Bearer"},
        )


async def read_texts(request: Request, config: ServerConfig) -> list[str]:
    """Returns the request's texts, with "" for null and U+FFFD for each lone surrogate.

    UTF-8 cannot encode a surrogate, and its replacement keeps every span valid.
    """
    body = await _read_body(request, config.max_body_bytes)
    try:
        # Pydantic's own parser would reject the whole request for one truncated emoji.
        texts = TextsRequest.model_validate(json.loads(body)).texts
    except pydantic.ValidationError as error:
        raise HTTPException(422, f"{_describe_validation_error(error)} {_BODY_FORMAT}") from None
    except (ValueError, RecursionError):
        raise HTTPException(422, f"The body is not valid JSON. {_BODY_FORMAT}") from None
    if len(texts) > config.max_texts:
        raise HTTPException(
            413,
            f"The request has {len(texts):,} texts, and --max_texts is {config.max_texts:,}; "
            "split it.",
        )
    return [_SURROGATE.sub("\ufffd", text or "") for text in texts]


async def _read_body(request: Request, max_bytes: int) -> bytearray:
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= max_bytes:
        try:
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                async for chunk in request.stream():  # A chunked body declares no length.
                    body += chunk
                    if len(body) > max_bytes:
                        break
                else:
                    return body
        except (TimeoutError, ClientDisconnect):
            message = f"The body did not arrive within {BODY_TIMEOUT_SECONDS} seconds."
            raise HTTPException(408, message, {"Connection": "close"}) from None
    raise HTTPException(
        413, f"The body is larger than --max_body_bytes, which is {max_bytes:,}; split the request."
    )


def _describe_validation_error(error: pydantic.ValidationError) -> str:
    """Pydantic's own description quotes the input and its keys."""
    match error.errors(include_input=False)[0]["loc"]:
        case ("texts", int(index)):
            return f"texts[{index}] is neither a string nor null."
        case ("texts",):
            return "texts is missing or is not a list."
        case _:
            return "The body is not an object whose only key is texts."


def _get_host_name(host: str) -> str:
    return _HOST_PORT.sub("", host).strip("[]").lower()
