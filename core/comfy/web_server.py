"""Adds routes to ComfyUI's web server."""

from aiohttp.typedefs import Handler


def add_route(method: str, path: str, handler: Handler) -> None:
    """Serve `path`, with and without /api before it. A program that only imports the nodes has no server to add to."""
    from server import PromptServer

    if server := getattr(PromptServer, "instance", None):
        server.routes.route(method, path)(handler)
