"""Renders the self-contained HTML pages, which share `base.html` and `base.css`."""

import base64
import importlib.resources
from collections.abc import Iterator
from typing import Any

import jinja2
import markupsafe

from rhotl.utils.console import sanitize_text
from rhotl.utils.hashing import create_hasher

_BASE_PACKAGE = "rhotl.reporting"
_UNSANITIZED_TYPES = markupsafe.Markup, jinja2.Undefined


def render_template(package: str, name: str, /, **context: Any) -> Iterator[str]:
    """Renders a page, with its style and script inlined and every value escaped.

    Args:
        package: A package with a `templates` directory.
        name: The stem of an .html, a .css and a .js file in that directory.
        **context: The template's variables.

    Returns:
        An iterator over chunks of HTML.
    """
    environment = jinja2.Environment(
        loader=jinja2.DictLoader({"base.html": read_template_file(_BASE_PACKAGE, "base.html")}),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_sanitize_value,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    style = read_template_file(_BASE_PACKAGE, "base.css")
    style += read_template_file(package, f"{name}.css")
    script = read_template_file(package, f"{name}.js")
    return environment.from_string(read_template_file(package, f"{name}.html")).generate(
        **context,
        style=markupsafe.Markup(style),
        script=markupsafe.Markup(script),
        # The browser runs this one script and no other, whatever a review may hold.
        script_hash=base64.b64encode(create_hasher(script.encode()).digest()).decode(),
    )


def read_template_file(package: str, file_name: str) -> str:
    """Returns the text of a file in the `templates` directory of `package`."""
    return (importlib.resources.files(package) / "templates" / file_name).read_text("utf-8")


def _sanitize_value(value: object) -> object:
    if isinstance(value, _UNSANITIZED_TYPES):
        return value
    return sanitize_text(value)
