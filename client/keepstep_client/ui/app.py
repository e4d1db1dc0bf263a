"""The server's addresses: the page under each of its own, its files, and the documents under /api/."""

import asyncio
import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from keepstep_client.ui import guard
from keepstep_client.ui.cluster import Cluster
from keepstep_client.ui.documents.problems import problem_of
from keepstep_client.ui.feeds import Reading
from keepstep_client.ui.runs import Runs

STATIC = Path(__file__).with_name("static")

# As Kubernetes has them. No other text from the browser reaches kubectl.
_NAME = "[a-z0-9][-.a-z0-9]*"
_JOB, _SWEEP = (f"{kind}/{{namespace:{_NAME}}}/{{name:{_NAME}}}" for kind in ("jobs", "sweeps"))


def application(shown: Cluster | Runs, key: str) -> web.Application:
    documents: dict[str, Callable[..., Reading[Any]]] = {"about": shown.about}
    if isinstance(shown, Runs):
        documents |= {"runs": shown.all, "runs/{name}/stored": shown.stored}
    else:
        documents |= {"jobs": shown.jobs, _JOB: shown.job, f"{_JOB}/stored": shown.stored}
        documents |= {f"{_JOB}/logs/{{slot:[a-z]+-[0-9]+|all}}": shown.logs}
        documents |= {"sweeps": shown.sweeps, _SWEEP: shown.sweep}
    app = web.Application(middlewares=[guard.admitting(key)])
    app.on_response_prepare.append(guard.add_headers)
    app.add_routes(web.get(guard.API + path, _answering(read)) for path, read in documents.items())
    app.add_routes([web.static("/static", STATIC), web.get("/{view:(?!api/|static/).*}", _page)])
    return app


async def _page(_: web.Request) -> web.FileResponse:
    return web.FileResponse(STATIC / "index.html")


def _answering(read: Callable[..., Reading[Any]]) -> Handler:
    async def answer(request: web.Request) -> web.Response:
        body = await asyncio.to_thread(lambda: _encoded(read(**request.match_info)))
        version = f'"{zlib.crc32(body):08x}-{len(body)}"'
        if request.headers.get(hdrs.IF_NONE_MATCH) == version:
            return web.Response(status=web.HTTPNotModified.status_code, headers={hdrs.ETAG: version})
        return web.Response(body=body, content_type="application/json", headers={hdrs.ETAG: version})

    return answer


def _encoded(reading: Reading[Any]) -> bytes:
    """A large document comes as bytes, which were encoded once."""
    data = reading.value
    data = data if isinstance(data, bytes) else json.dumps(data, allow_nan=False).encode()
    problem = json.dumps(reading.error and problem_of(reading.error)).encode()
    return b'{"data": %b, "problem": %b}' % (data, problem)
