"""An administrator of a test's own API server."""

import base64
import json
import ssl
from contextlib import closing
from functools import cached_property
from http.client import HTTPSConnection
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

from tests.kubectl import Kubectl

OURS = "/apis/keepstep.dev/v1"
PATHS = {
    "node": "/api/v1/nodes",
    "pod": "/api/v1/namespaces/{}/pods",
    "resourcequota": "/api/v1/namespaces/{}/resourcequotas",
    "tj": OURS + "/namespaces/{}/trainingjobs",
    "trainingjob": OURS + "/namespaces/{}/trainingjobs",
    "trainingsweep": OURS + "/namespaces/{}/trainingsweeps",
}


class Admin(Kubectl):
    """Frequent writes go straight to the server, since starting kubectl takes a tenth of a second."""

    def dry_run(self, manifest, namespace=None):
        """What the server would store."""
        path = PATHS[manifest["kind"].lower()].format(namespace or self.namespace)
        return self.request("POST", f"{path}?dryRun=All&fieldValidation=Strict", manifest)

    def set_status(self, kind, name, **status):
        self.request("PATCH", f"{PATHS[kind].format(self.namespace)}/{name}/status", {"status": status})

    def request(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        address, tls = self._server
        with closing(HTTPSConnection(address, timeout=180, context=tls)) as connection:
            connection.request(method, path, body and json.dumps(body), {"Content-Type": kind})
            answer = json.load(response := connection.getresponse())
        assert response.status < 400, answer["message"]
        return answer

    @cached_property
    def _server(self):
        config = json.loads(Path(self.env["KUBECONFIG"]).read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        tls = ssl.create_default_context(
            cadata=base64.b64decode(cluster["certificate-authority-data"]).decode()
        )
        with NamedTemporaryFile(buffering=0) as identity:
            for part in ("client-certificate-data", "client-key-data"):
                identity.write(base64.b64decode(user[part]))
            tls.load_cert_chain(identity.name)
        return urlsplit(cluster["server"]).netloc, tls
