"""Each cloud's ways in without keys. The stores are real servers; whoever hands out tokens is a stand-in.

A pod gets the variables that the operator and the cloud's webhook would give it.
"""

import base64
import io
import json
import os
import ssl
import time
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest
import requests
from azure.storage.blob import BlobClient
from minio.credentials import AssumeRoleProvider

from keepstep_agent.storage import open_store
from keepstep_agent.storage.buckets import renewal
from keepstep_agent.storage.buckets.aws_credentials import sts_endpoint
from keepstep_agent.storage.errors import StoreError
from keepstep_agent.storage.location import Location
from tests.proxy import serving
from tests.runs import Run

ROLES = "/latest/meta-data/iam/security-credentials/"
TENANT = "72f988bf-0000-0000-0000-2d7cd011db47"


class Issuer(BaseHTTPRequestHandler):
    """Answers with `server.answer(request, form)`, and notes the paths that it has served."""

    def _serve(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        status, body = (503, "down") if self.server.is_down else self.server.answer(self, form)
        self.server.served += [self.path] * (status == 200)
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if isinstance(body, dict) else "text/plain")
        self.send_header("Content-Length", len(body := json.dumps(body) if isinstance(body, dict) else body))
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_PUT = do_POST = _serve  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def issuer():
    def start(answer, authority=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Issuer)
        server.answer, server.served, server.is_down = answer, [], False
        server.url = f"{'https' if authority else 'http'}://127.0.0.1:{server.server_port}"
        if authority:
            identity, tls = (
                authority.issue("issuer", hosts=["127.0.0.1"]),
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
            )
            tls.load_cert_chain(identity.certificate, identity.key)
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        return running.enter_context(serving(server))

    with ExitStack() as running:
        yield start


@pytest.fixture
def token_file(tmp_path):
    (file := tmp_path / "token").write_text("token-1\n")
    return file


@pytest.fixture
def clock(monkeypatch):
    """The seconds that credentials have aged."""
    monkeypatch.setattr(renewal, "monotonic", lambda: seconds[0])
    return (seconds := [0])


def in_pod(place, prefix="", **variables):
    own = {"KEEPSTEP_STORAGE_ENDPOINT": place.endpoint, "AWS_CA_BUNDLE": place.ca_file or ""}
    own |= {name: variables.pop(name) for name in list(variables) if name.startswith("KEEPSTEP")}
    environ = {**{prefix + name: value for name, value in own.items()}, **variables}
    return Location.from_environment(place.url, {name: str(each) for name, each in environ.items()}, prefix)


@pytest.fixture
def amazon(issuer, minio):
    """STS, the Pod Identity agent and the instance metadata, which hand out real sessions of MinIO's."""

    def session():
        keys = AssumeRoleProvider(
            sts_endpoint=minio.endpoint, access_key=minio.access_key, secret_key=minio.secret_key
        ).retrieve()
        end = datetime.now(timezone.utc) + timedelta(minutes=15)
        return {
            "AccessKeyId": keys.access_key,
            "SecretAccessKey": keys.secret_key,
            "Token": keys.session_token,
            "Expiration": f"{end:%Y-%m-%dT%H:%M:%SZ}",
        }

    def answer(request, form):
        if form.get("Action") == "AssumeRoleWithWebIdentity":
            valid = (form["WebIdentityToken"], form["RoleArn"]) == (server.token, "arn:role")
            fields = session() if valid else {"Code": "ExpiredToken", "Message": "too old"}
            fields["SessionToken"] = fields.pop("Token", "")
            inner = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
            return 200 if valid else 400, f'<R xmlns="https://sts.amazonaws.com/doc/2011-06-15/">{inner}</R>'
        if request.path == "/v1/credentials":
            return (200, session()) if request.headers["Authorization"] == server.token else (400, "too old")
        if (request.command, request.path) == ("PUT", "/latest/api/token"):
            return (200, "v2") if request.headers["X-aws-ec2-metadata-token-ttl-seconds"] else (400, "")
        if request.headers["X-aws-ec2-metadata-token"] != "v2":
            return 401, ""
        return 200, {ROLES: "node-role", f"{ROLES}node-role": session()}[request.path]

    server = issuer(answer)
    server.token = "token-1"
    return server


@pytest.fixture
def on_eks(amazon, in_minio, token_file):
    def location(way, prefix=""):
        role = {"AWS_ROLE_ARN": "arn:role", "AWS_WEB_IDENTITY_TOKEN_FILE": token_file}
        agent = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{amazon.url}/v1/credentials",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": token_file,
        }
        variables = {
            "webIdentity": {prefix + name: value for name, value in role.items()} | agent,
            "IRSA": {"KEEPSTEP_STORAGE_IDENTITY": "Workload", **role},
            "Pod Identity": {"KEEPSTEP_STORAGE_IDENTITY": "Workload", **agent},
            "InstanceProfile": {"KEEPSTEP_STORAGE_IDENTITY": "InstanceProfile", **role},
            "none": {"KEEPSTEP_STORAGE_IDENTITY": "Workload"},
        }[way]
        servers = {
            f"{prefix}AWS_ENDPOINT_URL_STS": amazon.url,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": amazon.url,
        }
        return in_pod(in_minio, prefix, **variables, **servers)

    return location


ASKED = {
    "webIdentity": ["/"],
    "IRSA": ["/"],
    "Pod Identity": ["/v1/credentials"],
    "InstanceProfile": ["/latest/api/token", ROLES, f"{ROLES}node-role"],
}


@pytest.mark.parametrize("prefix", ["", "SOURCE_"], ids=["run", "warm start"])
@pytest.mark.parametrize("way", ASKED)
def test_amazon_is_asked_once_and_only_where_the_job_says(amazon, on_eks, tmp_path, way, prefix):
    run = Run(on_eks(way, prefix), tmp_path)
    run.commit(1, 10)
    assert (run.resume(1), amazon.served) == ("1:10", ASKED[way])


@pytest.mark.parametrize("way", ASKED)
def test_a_session_is_renewed_early_and_used_while_its_renewal_fails(amazon, on_eks, clock, way):
    store = open_store(on_eks(way))
    assert store.create("first", b"")
    clock[0] = 301
    assert (store.create("renewed", b""), amazon.served) == (True, 2 * ASKED[way])
    clock[0], amazon.is_down = 301 + 800, True
    assert store.create("still valid", b"")
    clock[0] = 301 + 900
    with pytest.raises(StoreError, match=amazon.url):
        store.create("expired", b"")
    amazon.is_down = False
    assert store.create("expired", b"")


@pytest.mark.parametrize("way", ["webIdentity", "IRSA", "Pod Identity"])
def test_a_refused_token_is_never_shown_and_the_next_one_is_read(amazon, on_eks, token_file, way):
    store, amazon.token = open_store(on_eks(way)), "token-2"
    with pytest.raises(StoreError, match="too old") as refused:
        store.children("")
    token_file.write_text("token-2")
    assert ("token-1" in str(refused.value), store.children("")) == (False, [])


def test_a_pod_without_an_identity_does_not_take_its_nodes(amazon, on_eks):
    with pytest.raises(StoreError, match="needs a Pod Identity association"):
        open_store(on_eks("none")).children("")
    assert amazon.served == []


@pytest.mark.parametrize(
    ("variables", "host"),
    [
        ({"KEEPSTEP_STORAGE_REGION": "eu-west-1"}, "sts.eu-west-1.amazonaws.com"),
        ({"KEEPSTEP_STORAGE_REGION": "eu-west-1", "AWS_REGION": "us-east-2"}, "sts.us-east-2.amazonaws.com"),
        ({"AWS_REGION": "cn-north-1"}, "sts.cn-north-1.amazonaws.com.cn"),
        ({}, "sts.amazonaws.com"),
    ],
)
def test_sts_is_the_regions_own(variables, host):
    assert sts_endpoint(Location.from_environment("s3://bucket/run", variables)) == f"https://{host}"


@pytest.fixture
def on_gke(google, in_gcs, monkeypatch):
    # The library has read GCE_METADATA_HOST at its import.
    host = google.endpoint.removeprefix("http://")
    monkeypatch.setattr("google.auth.compute_engine._metadata._GCE_METADATA_HOST", host)
    return in_pod(in_gcs, KEEPSTEP_STORAGE_IDENTITY="Workload")


def test_gkes_token_is_renewed_early_and_used_while_its_renewal_fails(google, on_gke, clock, tmp_path):
    run = Run(on_gke, tmp_path)
    run.commit(1, 10)
    clock[0] = 301
    assert (run.resume(1), list(google.tokens.values())) == ("1:10", ["pod", "pod"])
    clock[0], google.has_metadata = 3600, False
    run.commit(1, 20)
    clock[0] = 301 + 3600
    with pytest.raises(StoreError, match="need Workload Identity Federation for GKE"):
        run.commit(1, 30)


def test_a_users_google_login_is_used_and_its_lack_named(google, in_gcs, tmp_path, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(login := tmp_path / "login.json"))
    store = open_store(in_pod(in_gcs))
    with pytest.raises(StoreError, match="gcloud auth application-default login"):
        store.children("")
    login.write_text(google.key_of("user"))
    assert (store.children(""), list(google.tokens.values())) == ([], ["user"])


def entra_token():
    now = int(time.time())
    claims = {"aud": "https://storage.azure.com", "iss": f"https://sts.windows.net/{TENANT}/"}
    parts = ({"alg": "RS256"}, {**claims, "iat": now - 60, "nbf": now - 60, "exp": now + 3600}, "signature")
    return ".".join(
        base64.urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=") for each in parts
    )


@pytest.fixture
def on_aks(issuer, azurite, in_azurite, token_file):
    def answer(request, form):
        asked = (request.path, form["client_id"], form["client_assertion"].strip(), form["scope"])
        if asked != (f"/{TENANT}/oauth2/v2.0/token", "app", "token-1", "https://storage.azure.com/.default"):
            said = f"AADSTS700213: No matching federated identity record. Trace ID: {time.time()}"
            return 401, {"error": "invalid_client", "error_description": said}
        return 200, {"access_token": entra_token(), "expires_in": 3600, "token_type": "Bearer"}

    entra = issuer(answer, azurite.authority)
    return entra, in_pod(
        in_azurite,
        KEEPSTEP_STORAGE_IDENTITY="Workload",
        AZURE_CLIENT_ID="app",
        AZURE_TENANT_ID=TENANT,
        AZURE_FEDERATED_TOKEN_FILE=token_file,
        AZURE_AUTHORITY_HOST=f"{entra.url}/",
    )


def test_azures_workload_identity_is_traded_once(on_aks, tmp_path):
    entra, location = on_aks
    run = Run(location, tmp_path)
    run.commit(1, 10, large=bytes(9 << 20))
    assert (run.resume(1), len(entra.served)) == ("1:10", 1)


def test_azure_is_given_the_token_to_read_the_source_of_a_copy_with(on_aks, monkeypatch):
    store, asked = open_store(on_aks[1]), []
    store.upload("start", io.BytesIO(b"abc"), 3)
    # Azurite takes only a signature for that.
    monkeypatch.setattr(BlobClient, "stage_block_from_url", lambda _, __, **given: asked.append(given))
    with pytest.raises(StoreError):
        store.append("longer", store.find("start"), io.BytesIO(b"d"), 1)
    ((source, token),) = [(each["source_url"], each["source_authorization"]) for each in asked]
    assert source.endswith("/run/start")
    headers = {"Authorization": token, "x-ms-version": "2021-08-06"}
    assert requests.get(source, headers=headers, verify=on_aks[1].ca_file, timeout=10).content == b"abc"


def test_entras_refusal_is_passed_on_without_the_token(on_aks, token_file):
    token_file.write_text("token-2")
    with pytest.raises(StoreError, match=r"No matching federated identity record\.$") as refused:
        open_store(on_aks[1]).children("")
    assert "token-2" not in str(refused.value)


def test_a_pod_that_azures_webhook_has_passed_over_is_told_why(in_azurite):
    with pytest.raises(StoreError, match=r"azure\.workload\.identity/client-id"):
        open_store(in_pod(in_azurite, KEEPSTEP_STORAGE_IDENTITY="Workload")).children("")


def test_a_users_azure_login_is_used_and_its_lack_named(in_azurite, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    (az := tmp_path / "az").write_text("#!/bin/sh\necho \"Please run 'az login'\" >&2; exit 1")
    az.chmod(0o755)
    store = open_store(in_pod(in_azurite))
    with pytest.raises(StoreError, match="az login"):
        store.children("")
    token = {"accessToken": entra_token(), "expires_on": int(time.time()) + 3600}
    az.write_text(f"#!/bin/sh\necho '{json.dumps(token)}'")
    assert store.children("") == []
