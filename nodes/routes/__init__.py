"""The HTTP routes behind the scripts in web/. docs/editor.md lists them.

Each path that a request names is kept within ComfyUI's input or output folder. Work on files runs on other threads,
so that the server still answers meanwhile.
"""

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from ...core.comfy import web_server
from ...core.errors import InputError
from . import datasets, inputs


def register() -> None:
    """Add the routes to ComfyUI's server, under /flawsmith."""
    for route in inputs.ROUTES + datasets.ROUTES:
        web_server.add_route(route.method, f"/flawsmith{route.path}", _answering_errors(route.handler))


def _answering_errors(handler: Handler) -> Handler:
    async def answer(request: web.Request) -> web.StreamResponse:
        try:
            return await handler(request)
        except (InputError, OSError, ValidationError) as error:
            return web.json_response({"error": str(error)}, status=400)

    return answer
