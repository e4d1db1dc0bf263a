"""Builds the cluster's images. One whose sources are unchanged is not built again."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from keepstep_client.local import cache, programs
from keepstep_client.local.commands import Report, run
from keepstep_client.local.images import FIND_LINKS, Recipe
from keepstep_client.local.native import buildah
from keepstep_client.local.native.oci import Image, Layout
from keepstep_client.local.native.topology import search_path

PAUSE = "keepstep/pause:dev"

# Stands in for python:3.11-slim-bookworm, so that no image registry is needed.
_BASE_OPTIONS = ("--variant=apt", "--include=ca-certificates,netbase,passwd,python3,python3-venv", "bookworm")
_BASE = f"localhost/base:{cache.key(*_BASE_OPTIONS)}"


def layout() -> Layout:
    """An image's tag in it is a key of its sources."""
    return Layout(cache.root() / "images" / "oci")


def build(recipe: Recipe, report: Report) -> Image:
    with recipe.context() as context:

        def make(image: str) -> None:
            if not buildah.has(_BASE):
                report("Building the Debian base of all images")
                _build_base()
            report(f"Building {recipe.name}")
            options = ("--layers", f"--build-arg=BASE={_BASE}", f"--file={context / recipe.dockerfile}")
            buildah.build(image, context, *options, *_link_options(recipe), reader=recipe.reader(report))
            report(f"Building {recipe.name}: saving the layers")

        return _unless_built(recipe.name, cache.key(_BASE, cache.content_key(context)), make)


def build_pause() -> Image:
    """What holds a pod's namespaces. It is part of a node, and kind's bring their own."""
    program = programs.SYSTEM.folder / "root/usr/bin/catatonit"  # static
    dockerfile = 'FROM scratch\nCOPY catatonit /\nUSER 65532:65532\nENTRYPOINT ["/catatonit", "-P"]\n'

    def make(image: str) -> None:
        with tempfile.TemporaryDirectory(prefix="keepstep-") as folder:
            cache.write(Path(folder, "Dockerfile"), dockerfile)
            Path(shutil.copy(program, folder)).chmod(0o755)
            buildah.build(image, Path(folder))

    return _unless_built(PAUSE, cache.key(dockerfile, str(program)), make)


def keep_only(digests: Mapping[str, str]) -> dict[str, Image]:
    """Returns the image that each name stands for, and removes all others."""
    tagged = layout().images()
    kept = {tag: image for tag, image in tagged.items() if image.digest in digests.values()}
    if kept != tagged:
        layout().keep_only(kept)
        buildah.prune()
    by_digest = {image.digest: image for image in kept.values()}
    return {name: by_digest[digest] for name, digest in digests.items()}


def _link_options(recipe: Recipe) -> list[str]:
    links = [str(Path(each).resolve()) if Path(each).is_dir() else each for each in recipe.links]
    mounts = [f"--volume={each}:{each}:ro" for each in links if Path(each).is_dir()]
    return [f"--build-arg={FIND_LINKS}={' '.join(links)}", *mounts] if links else []


def _unless_built(name: str, tag: str, make: Callable[[str], None]) -> Image:
    if tag not in layout().images():
        make(f"localhost/{name}")
        buildah.export(f"localhost/{name}", layout().folder, tag)
    return layout().images()[tag]


def _build_base() -> None:
    keyring = programs.SYSTEM.folder / "root/usr/share/keyrings/debian-archive-keyring.gpg"
    with tempfile.TemporaryDirectory(prefix="keepstep-") as folder:
        Path(folder).chmod(0o755)  # apt checks signatures as a user of its own
        options = (f"--keyring={shutil.copy(keyring, folder)}", *_BASE_OPTIONS)
        run("unshare", "--mount", "mmdebstrap", *options, f"{folder}/base.tar", env={"PATH": search_path()})
        cache.write(Path(folder, "Dockerfile"), "FROM scratch\nADD base.tar /\n")
        buildah.build(_BASE, Path(folder))
