"""Puts jobs that have really run on an API server that runs nothing, and their runs into a store."""

import copy
import json
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path

from bench.servers import ApiServer, MinioServer
from keepstep.protocol import names
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep_agent.storage import layout, open_store
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.transfer import commit
from keepstep_client.kubectl import Json
from keepstep_client.local.native.api_server import LOOPBACK

SECRET = "store"


def sample(name: str) -> Json:
    """As the local cluster had it. See samples/README.md."""
    return dict(json.loads(Path(__file__).with_name("samples").joinpath(f"{name}.json").read_text()))


def put(server: ApiServer, resource: Json, namespace: str, name: str) -> Json:
    """With its status. Returns it as the server has it."""
    path = f"/apis/{names.API_VERSION}/namespaces/{namespace}/{resource['kind'].lower()}s"
    with closing(HTTPSConnection(LOOPBACK, server.port, context=server.tls)) as connection:

        def ask(method: str, route: str, body: Json) -> Json:
            connection.request(method, route, json.dumps(body), {"Content-Type": "application/json"})
            if (response := connection.getresponse()).status >= 400:
                raise RuntimeError(f"{method} {route}: {response.read().decode()}")
            return dict(json.load(response))

        created = ask("POST", path, {**resource, "metadata": {"name": name}})
        return ask("PUT", f"{path}/{name}/status", {**created, "status": resource.get("status", {})})


def secret_for(minio: MinioServer) -> Json:
    keys = {names.ACCESS_KEY: minio.access_key, names.SECRET_KEY: minio.secret_key}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "stringData": keys}


def put_with_run(
    server: ApiServer, job: Json, namespace: str, name: str, run: Location, checkpoints: dict[int, Path]
) -> Json:
    """The folders become the job's checkpoints of those steps. The namespace needs `secret_for` the store."""
    job, last = copy.deepcopy(job), CheckpointId(1, max(checkpoints))
    job["status"].pop("bestCheckpoint", None)
    job["status"] |= {
        "run": {"url": run.url},
        "checkpoint": {"step": last.step, "url": f"{run.url}/{last.folder}"},
        "storage": {"url": run.url.rpartition("/")[0], "endpoint": run.endpoint, "secretName": SECRET},
    }
    store = open_store(run)
    for step, folder in checkpoints.items():
        commit(store, CheckpointId(1, step).folder, CheckpointId(1, step), folder, lambda: None)
    stored = put(server, job, namespace, name)
    claim = {"jobUid": stored["metadata"]["uid"], "job": name, "attempt": 1, "resume": None}
    store.create(f"{layout.WRITERS}/000001.json", json.dumps(claim).encode())
    return stored
