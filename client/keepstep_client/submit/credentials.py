"""Tells the files that look like credentials, by their names or by what they hold."""

import re
from fnmatch import fnmatch
from pathlib import Path

# Keys are kept in small files.
SEARCHED_BYTES = 256 * 1024

_NAMES = (
    *("*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.env", "*.tfstate", "*.tfvars", "*.kubeconfig"),
    *("kubeconfig", "credentials", "kaggle.json", "netrc", "_netrc", "token", "token.txt", "token.json"),
    *(
        f"{stem}.{end}"
        for stem in ("secret", "secrets", "credentials")
        for end in ("json", "y*ml", "toml", "txt")
    ),
    *("client_secret*.json", "*accesskeys.csv"),
)
_CONTENTS = {
    "a private key": rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(\s|\\n)+[A-Za-z0-9+/:,\- ]{20}",
    "an AWS key": rb"\b(AKIA|ASIA)(?![A-Z0-9]{9}EXAMPLE)(?=[A-Z]*[2-7])[A-Z2-7]{16}\b",
    "a Hugging Face token": rb"\bhf_(?![xX]{34})[A-Za-z]{34}\b",
    "a GitHub token": rb"\b(gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{82})\b",
    "an Azure key": rb"AccountKey=[A-Za-z0-9+/]{86}==",
}


def why_secret(file: Path) -> str | None:
    """In words that follow the file's name."""
    if any(fnmatch(file.name.lower(), each) for each in _NAMES):
        return "is named like a secret"
    return secret_in(file.read_bytes()) if file.stat().st_size <= SEARCHED_BYTES else None


def secret_in(content: bytes) -> str | None:
    """Likewise."""
    return next(
        (f"seems to hold {what}" for what, mark in _CONTENTS.items() if re.search(mark, content)), None
    )
