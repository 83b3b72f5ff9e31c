"""Routes for the datasets in the output folder: the gallery, discarding and the download."""

from asyncio import to_thread
from pathlib import Path
from urllib.parse import quote

from aiohttp import web
from pydantic import BaseModel

from ...core.comfy import directories
from ...core.data import archives, discarding, gallery, manifest, sharing
from ...core.data.files import WORK
from ...core.errors import InputError
from .. import results


class _Dataset(BaseModel):
    folder: str

    def path(self) -> Path:
        return directories.subfolder(directories.output_folder(), self.folder)


class _Page(_Dataset):
    page: int = 0
    defect: str = ""


class _Sample(_Dataset):
    defect: str
    index: int


class _Download(_Dataset):
    real: bool = True

    def files(self) -> list[tuple[str, Path | bytes]]:
        """List every file before the first is sent, so that a refusal is still an answer and not a broken archive."""
        folder = self.path()
        if manifest.settings(folder) is None:
            raise InputError(f"{folder} holds no dataset. Generate one first.")
        if not self.real:
            return list(sharing.shareable_files(folder))
        found = (file.relative_to(folder) for file in sorted(folder.rglob("*")) if file.is_file())
        names = (file.as_posix() for file in found if WORK not in file.parts)
        return [(name, manifest.inside(folder, name)) for name in names]


async def _list_samples(request: web.Request) -> web.Response:
    asked = _Page.model_validate(dict(request.query))
    folder = asked.path()
    found = await to_thread(gallery.page, folder, asked.page, asked.defect)
    return web.json_response(found | {"folder": results.name_in_output(folder), "path": str(folder)})


async def _draw_sample(request: web.Request) -> web.Response:
    asked = _Sample.model_validate(dict(request.query))
    picture = await to_thread(gallery.picture, asked.path(), asked.defect, asked.index)
    kept = "private, max-age=86400" if "version" in request.query else "no-store"
    return web.Response(body=picture, content_type="image/jpeg", headers={"Cache-Control": kept})


async def _discard_sample(request: web.Request) -> web.Response:
    asked = _Sample.model_validate_json(await request.read())
    await to_thread(discarding.discard, asked.path(), asked.defect, asked.index)
    return web.json_response({})


async def _count_files(request: web.Request) -> web.Response:
    """A browser does not show why a download was refused, so the editor asks this first."""
    return web.json_response({"files": len(await to_thread(_Download.model_validate(dict(request.query)).files))})


async def _download(request: web.Request) -> web.StreamResponse:
    asked = _Download.model_validate(dict(request.query))
    folder = asked.path()
    pieces = archives.packed(folder.name, await to_thread(asked.files))
    attachment = f"attachment; filename*=UTF-8''{quote(folder.name)}.zip"
    response = web.StreamResponse(headers={"Content-Type": "application/zip", "Content-Disposition": attachment})
    await response.prepare(request)
    try:
        while (piece := await to_thread(next, pieces, None)) is not None:
            await response.write(piece)
    except OSError:
        # The browser has left, or a sample was discarded meanwhile. A broken connection marks the download as failed.
        if request.transport:
            request.transport.abort()
    return response


ROUTES = [
    web.get("/samples", _list_samples),
    web.get("/picture", _draw_sample),
    web.post("/discard", _discard_sample),
    web.get("/download/check", _count_files),
    web.get("/download", _download),
]
