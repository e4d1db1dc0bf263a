"""Reading from the chart's MinIO."""

import base64
import re
import subprocess

from minio import Minio

from keepstep_client.local.installation import NAMESPACE


class Store:
    def __init__(self, kubectl):
        self._kubectl = kubectl.within(NAMESPACE)

    def __enter__(self):
        secret = self._kubectl.get("secret", "keepstep-minio")["data"]
        key, password = (
            base64.b64decode(secret[name]).decode() for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
        )
        target = (f"--namespace={NAMESPACE}", "service/keepstep-minio", ":9000", "--address=127.0.0.1")
        self._forward = subprocess.Popen(
            ["kubectl", "port-forward", *target], env=self._kubectl.env, stdout=subprocess.PIPE, text=True
        )
        address = re.search(r"127\.0\.0\.1:\d+", self._forward.stdout.readline())[0]
        self._client = Minio(address, access_key=key, secret_key=password, secure=False)
        return self

    def __exit__(self, *_):
        self._forward.terminate()
        self._forward.communicate()

    def read(self, url):
        return self._client.get_object(*_split(url)).data.decode()

    def upload(self, source, url):
        """A folder's files."""
        for file in (each for each in source.rglob("*") if each.is_file()):
            self._client.fput_object(*_split(f"{url}/{file.relative_to(source)}"), str(file))

    def remove(self, url):
        for name in self.names(url):
            self._client.remove_object(*_split(f"{url}/{name}"))

    def names(self, url):
        """Of all that lies in a folder, relative to it."""
        bucket, folder = _split(f"{url.rstrip('/')}/")
        objects = self._client.list_objects(bucket, folder, recursive=True)
        return sorted(each.object_name.removeprefix(folder) for each in objects)


def _split(url):
    return url.removeprefix("s3://").split("/", 1)
