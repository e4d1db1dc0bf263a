"""Credentials from where the job says, and nowhere else: no chain that ends at a metadata address."""

import time
from pathlib import Path
from xml.etree import ElementTree

import urllib3
from minio.credentials.credentials import Credentials
from minio.credentials.providers import Provider

from keepstep.protocol import names
from keepstep_agent.storage.location import Location

AMAZON_STS = "https://sts.amazonaws.com"
# The shortest that STS grants is 15 minutes. Going by our own clock keeps skew out of it.
SESSION_SECONDS = 900
RENEW_SECONDS = 300


class CredentialsError(Exception):
    pass


def provider_for(location: Location, http: urllib3.PoolManager) -> Provider:
    if location.token_file and not location.access_key:
        return _WebIdentity(location, http)
    return _Keys(location)


class _Keys(Provider):
    """Reads the Secret's files for each request, so that a new key is in use as soon as it is there."""

    def __init__(self, location: Location) -> None:
        self._location = location

    def retrieve(self) -> Credentials:
        access = self._read(names.ACCESS_KEY) or self._location.access_key
        secret = self._read(names.SECRET_KEY) or self._location.secret_key
        if not (access and secret):
            raise CredentialsError(f"{names.ACCESS_KEY} or {names.SECRET_KEY} is empty")
        return Credentials(access, secret, self._read(names.SESSION_TOKEN) or self._location.session_token)

    def _read(self, name: str) -> str | None:
        try:
            return self._location.keys_dir and Path(self._location.keys_dir, name).read_text().strip()
        except FileNotFoundError:
            return None


class _WebIdentity(Provider):
    """minio-py's own puts the token in the URL, and the URL in its errors, which end up in status."""

    def __init__(self, location: Location, http: urllib3.PoolManager) -> None:
        self._location, self._http = location, http
        self._endpoint = location.sts_endpoint or AMAZON_STS
        self._session: Credentials | None = None
        self._renew_at = 0.0

    def retrieve(self) -> Credentials:
        if self._session is None or time.monotonic() >= self._renew_at:
            self._session, self._renew_at = self._assume_role(), time.monotonic() + RENEW_SECONDS
        return self._session

    def _assume_role(self) -> Credentials:
        try:
            form = {
                "Action": "AssumeRoleWithWebIdentity",
                "Version": "2011-06-15",
                "RoleArn": self._location.role_arn or "",
                "RoleSessionName": "keepstep",
                "DurationSeconds": str(SESSION_SECONDS),
                # The kubelet replaces the token before it expires.
                "WebIdentityToken": Path(str(self._location.token_file)).read_text().strip(),
            }
            response = self._http.request_encode_body("POST", self._endpoint, form, encode_multipart=False)
            answer = ElementTree.fromstring(response.data)
        except (OSError, urllib3.exceptions.HTTPError, ElementTree.ParseError) as error:
            raise CredentialsError(f"no web identity from {self._endpoint}: {error}") from None
        access, secret, token, code, message = (
            answer.findtext(f".//{{*}}{name}")
            for name in ("AccessKeyId", "SecretAccessKey", "SessionToken", "Code", "Message")
        )
        if not (access and secret):
            raise CredentialsError(f"{self._endpoint} refused the web identity: {code}: {message}")
        return Credentials(access, secret, token)
