"""Chromium, and `keepstep ui` for it to open. The tests use both too."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from keepstep_client.local import cache
from keepstep_client.local.programs import DebianPrograms

CHROMIUM = DebianPrograms(
    "chromium", ("chromium-headless-shell", "chromium-common", "fonts-inter", "fonts-hack"), ()
)

_INSTALLED = ("chromium", "google-chrome", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome")
# It asks no other host for anything.
_FLAGS = (
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    *("--no-first-run", "--disable-gpu"),
)
_FONTS = """<fontconfig><dir>{root}/usr/share/fonts</dir><cachedir>{root}/fonts</cachedir>
<alias binding="same"><family>monospace</family><prefer><family>Hack</family></prefer></alias>
<match><edit name="family" mode="append" binding="same"><string>Inter</string></edit></match></fontconfig>"""


@contextmanager
def chromium() -> Iterator[Browser]:
    """The machine's own, or else Debian's, unpacked into the cache."""
    program, env = next(filter(None, map(shutil.which, _INSTALLED)), None), dict(os.environ)
    if program is None:
        root = CHROMIUM.install().parent / "root"
        triplet = sysconfig.get_config_var("MULTIARCH")
        folders = (
            f"usr/lib/{triplet}",
            f"usr/lib/{triplet}/pulseaudio",
            f"lib/{triplet}",
            "usr/lib/chromium",
        )
        cache.write(root / "fonts.conf", _FONTS.format(root=root))
        program = str(root / "usr/lib/chromium/chromium-headless-shell")
        env["LD_LIBRARY_PATH"] = os.pathsep.join(str(root / each) for each in folders)
        env["FONTCONFIG_FILE"] = str(root / "fonts.conf")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program, args=_FLAGS, env={**env})) as browser,
    ):
        yield browser


@dataclass(frozen=True)
class Ui:
    process: subprocess.Popen[str]
    # As it is printed.
    address: str

    @property
    def origin(self) -> str:
        return "/".join(self.address.split("/")[:3])

    @property
    def key(self) -> str:
        return self.address.partition("#key=")[2]

    def at(self, view: str) -> str:
        return f"{self.origin}{view}#key={self.key}"


@contextmanager
def keepstep_ui(*arguments: str | Path, env: Mapping[str, str] | None = None) -> Iterator[Ui]:
    command = [Path(sys.executable).with_name("keepstep"), "ui", "--no-browser", "--port=0", *arguments]
    with subprocess.Popen(list(map(str, command)), env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (address := process.stdout.readline().strip() if process.stdout else ""):
                raise RuntimeError(f"keepstep ui exited with {process.wait()}.")
            yield Ui(process, address)
        finally:
            process.terminate()
