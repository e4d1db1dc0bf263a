"""Making jobs on the local cluster, and looking into them."""

import base64
import json
import re
import subprocess

from minio import Minio

from tests.kubectl import training_job
from tests.waiting import eventually


def script_job(name, script, **options):
    return training_job(name, {"command": ["python", "-c", script]}, **options)


def running_at(kubectl, job, step):
    """Wait until the first attempt's leader has finished `step`, and return where it is."""
    kubectl.until_phase(job, "Running")

    def reached():
        route = f"/api/v1/namespaces/default/pods/{job}-worker-0-1:9464/proxy/status"
        now = json.loads(kubectl("get", "--raw", route))["step"] or 0
        return now if now >= step else None

    return eventually(reached, seconds=180, every=0.5)


def manifest_of(kubectl, url):
    """Read from the chart's MinIO, with the credentials that the chart gave the jobs."""
    secret = kubectl.get("secret", kubectl.get("trainingjobs")["items"][0]["status"]["storage"]["secretName"])
    keys = [
        base64.b64decode(secret["data"][key]).decode()
        for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    ]
    command = [
        "kubectl",
        "port-forward",
        "-n",
        "keepstep-system",
        "service/keepstep-minio",
        ":9000",
        "--address=127.0.0.1",
    ]
    with subprocess.Popen(command, env=kubectl.env, stdout=subprocess.PIPE, text=True) as forward:
        try:
            address = re.search(r"127\.0\.0\.1:\d+", forward.stdout.readline())[0]
            client = Minio(address, access_key=keys[0], secret_key=keys[1], secure=False)
            bucket, _, key = url.removeprefix("s3://").partition("/")
            return json.loads(client.get_object(bucket, f"{key}/manifest.json").data)
        finally:
            forward.terminate()
