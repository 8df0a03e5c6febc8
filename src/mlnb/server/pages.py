"""The page at / and the OpenAPI docs. Their addresses are relative, so a proxy may add a prefix."""

import mimetypes
from importlib.resources import files

from fastapi import FastAPI, Request, Response

_OWN, _SWAGGER = files("mlnb.server") / "static", files("fastapi_offline") / "static"
_MODULES = [file for file in (_OWN / "page").iterdir() if file.name.endswith(".js")]
_FILES = {
    "/": _OWN / "page.html",
    "/docs": _OWN / "docs.html",
    **{f"/static/{name}": _OWN / name for name in ("page.css", "page.js", "docs.js", "icon.svg")},
    **{f"/static/page/{module.name}": module for module in _MODULES},
    **{f"/static/{name}": _SWAGGER / name for name in ("swagger-ui.css", "swagger-ui-bundle.js")},
}
# The browser itself then refuses anything from elsewhere, and any script within a page.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
}


def add_pages(app: FastAPI) -> None:
    """Serve a fixed list of files, read once: no request ever names a file."""
    # Python's built-in table, which the system's own cannot change.
    types = mimetypes.MimeTypes()
    contents = {path: (file.read_bytes(), types.guess_type(file.name)[0]) for path, file in _FILES.items()}

    async def show(request: Request) -> Response:
        content, media_type = contents[request.scope["route"].path]
        return Response(content, headers=_HEADERS, media_type=media_type)

    for path in contents:
        app.add_api_route(path, show, methods=["GET", "HEAD"], include_in_schema=False)
