"""usage: rhotl serve [--model_dir=DIR] [--host=127.0.0.1] [--port=8000]

Serves a model over HTTP. POST {"texts": [...]} to /predict, /explain or /aspects. GET /health,
/model and /openapi.json; / is a page to try a review. If the environment variable RHOTL_TOKEN is
set, clients must send it as a bearer token.
"""

import dataclasses
from typing import Any

from rhotl.cli.flags import MODEL_DIR_HELP
from rhotl.config import Settings, define_setting
from rhotl.errors import RhotlError
from rhotl.server.config import ServerConfig
from rhotl.utils.extras import require_extra


@dataclasses.dataclass(frozen=True)
class ServeFlags(Settings):
    model_dir: str | None = define_setting(None, MODEL_DIR_HELP)


FLAGS = (ServeFlags, ServerConfig)


def run_command(
    arguments: list[str], flag_values: dict[str, Any], server_values: dict[str, Any]
) -> None:
    if arguments:
        raise RhotlError(f"serve takes only flags, but got {arguments[0]!r}; see --help.")
    model_dir, config = ServeFlags(**flag_values).model_dir, ServerConfig(**server_values)
    require_extra("rhotl serve", "serve", ["fastapi", "uvicorn"])
    from rhotl.classifier.pretrained import load_model
    from rhotl.server.runner import open_listener, read_token, run_server

    token = read_token()
    with open_listener(config, token) as listener:  # First, so that a busy port fails at once.
        run_server(load_model(model_dir), config, token, listener)
