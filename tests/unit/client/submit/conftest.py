import base64
import io
import tarfile

import pytest

from keepstep_client.kubectl import Kubectl
from keepstep_client.submit.options import as_options
from keepstep_client.submit.sending import preview
from keepstep_client.submit.submission import Submission


@pytest.fixture
def folder(tmp_path):
    def fill(files):
        for name, content in files.items():
            (path := tmp_path / "My Project" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "My Project"

    return fill


@pytest.fixture
def manifests():
    def make(code, *arguments, kind=Submission, image="tf", **options):
        given = {"code": code, "arguments": arguments, "image": image, **options}
        return preview(as_options(given), kind, Kubectl())

    return make


@pytest.fixture
def shipped(manifests):
    """The snapshot's files with their contents, and its empty folders with None."""

    def unpack(code, **options):
        archive = base64.b64decode(manifests(code, **options)[0]["binaryData"]["code.tar.gz"])
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            return {each.name: tar.extractfile(each).read() if each.isfile() else None for each in tar}

    return unpack
