"""The server's settings."""

import dataclasses

from rhotl.config import Settings, define_setting

TOKEN_VARIABLE = "RHOTL_TOKEN"


@dataclasses.dataclass(frozen=True)
class ServerConfig(Settings):
    host: str = define_setting("127.0.0.1", "Address to bind.")
    port: int = define_setting(8000, "Port to bind; 0 picks a free one.", minimum=0, maximum=65535)
    allow_unauthenticated: bool = define_setting(
        False, f"Permit a --host beyond loopback although {TOKEN_VARIABLE} is not set."
    )
    allowed_host: tuple[str, ...] = define_setting(
        (), "A Host header to accept besides loopback names, such as a proxy's."
    )
    max_body_bytes: int = define_setting(1_000_000, "A larger request body gets 413.", minimum=1)
    max_texts: int = define_setting(1_000, "A request with more texts gets 413.", minimum=1)
    max_queue_size: int = define_setting(
        256, "Unfinished requests per endpoint; a further one gets 503.", minimum=1
    )
    max_batch_size: int = define_setting(
        256, "Texts per model call; 1 turns batching off.", minimum=1
    )
