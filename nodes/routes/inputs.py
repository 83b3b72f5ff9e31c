"""Routes for the input folder. The files themselves arrive through ComfyUI's own /upload/image."""

from asyncio import to_thread

from aiohttp import web
from pydantic import BaseModel

from ...core.comfy import directories
from ...core.data import uploads
from ..sets import Source


class _Upload(BaseModel):
    folder: str


async def _list_folders(_: web.Request) -> web.Response:
    return web.json_response(await to_thread(uploads.listed, directories.input_folder()))


async def _begin_upload(_: web.Request) -> web.Response:
    root = directories.input_folder()
    upload = await to_thread(uploads.begin, root)
    return web.json_response({"folder": upload.relative_to(root).as_posix()})


async def _finish_upload(request: web.Request) -> web.Response:
    root = directories.input_folder()
    upload = directories.subfolder(root, _Upload.model_validate_json(await request.read()).folder)
    folder = await to_thread(uploads.finish, root, upload)
    return web.json_response({"folder": folder.name})


async def _read_set(request: web.Request) -> web.Response:
    inputs = await to_thread(Source.model_validate_json(await request.read()).read)
    return web.json_response({"text": inputs.summary()})


ROUTES = [
    web.get("/folders", _list_folders),
    web.post("/upload/begin", _begin_upload),
    web.post("/upload/finish", _finish_upload),
    web.post("/read", _read_set),
]
