"""Who may ask the server, and what its page may do in the browser.

Any user of this machine can connect to loopback, so all data takes a key. The page keeps that in its
origin's storage and sends it as a header: a cookie would also go to every other port of the host.
"""

import re
import secrets

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

API = "/api/"

# With any port, since a tunnel may have another than the server. Another name is DNS rebinding.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")
_POLICY = (
    *("default-src 'none'", "script-src 'self'", "style-src 'self'", "img-src 'self'", "connect-src 'self'"),
    *("base-uri 'none'", "form-action 'none'", "frame-ancestors 'none'"),
    # No text can become markup, except for the templates in the page's own source.
    *("require-trusted-types-for 'script'", "trusted-types lit-html"),
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def admitting(key: str) -> Middleware:
    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get(hdrs.HOST, "")
        if not _OWN_HOST.fullmatch(host):
            raise web.HTTPForbidden(text="keepstep ui answers only as 127.0.0.1 or localhost.")
        if request.headers.get(hdrs.ORIGIN, f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="keepstep ui answers only its own page.")
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            raise web.HTTPMethodNotAllowed(request.method, (hdrs.METH_GET, hdrs.METH_HEAD))
        given = request.headers.get(hdrs.AUTHORIZATION, "").encode(errors="replace")
        if request.path.startswith(API) and not secrets.compare_digest(given, f"Bearer {key}".encode()):
            raise web.HTTPUnauthorized(text="Open the address that keepstep ui has printed.")
        return await handler(request)

    return admit


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    # The page's files must be those of the release that serves them. Data stays off the disk.
    response.headers[hdrs.CACHE_CONTROL] = "no-store" if request.path.startswith(API) else "no-cache"
