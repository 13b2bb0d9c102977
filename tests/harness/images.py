"""Builds the product's images from their real Dockerfiles, with no Docker and no registry."""

import ast
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness.tools import CACHE, DEBIAN, ROOT, install_from_debian

BASE = "localhost/debian:bookworm"
OPERATOR = "localhost/videofinetune-operator:test"
TRAINER = "localhost/videofinetune-trainer:test"
SANDBOX = "localhost/sandbox:test"

BUILDAH = ["buildah", "--root", CACHE / "images", "--runroot", CACHE / "images-run"]


def buildah(*args):
    return subprocess.run([*BUILDAH, *args], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def build_base():
    """Stands in for debian:bookworm-slim. With a command that sleeps, it is the pods' sandbox too."""
    if SANDBOX in buildah("images", "--format", "{{.Name}}:{{.Tag}}"):
        return
    with tempfile.TemporaryDirectory() as root:
        subprocess.run(["debootstrap", "--variant=minbase", "bookworm", root], check=True)
        shutil.rmtree(f"{root}/var/cache/apt")
        Path(root).chmod(0o755)
        container = buildah("from", "scratch")
        buildah("add", container, root, "/")
    buildah("config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", container)
    buildah("commit", container, BASE)
    buildah("config", "--cmd", "sleep infinity", container)
    buildah("commit", "--rm", container, SANDBOX)


def pip_mounts():
    """Lends the build this machine's pip settings, with the certificates and wheel folders that they name."""
    listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    found = re.findall(r"^\S+\.(cert|find-links|index-url|extra-index-url)=(.*)$", listing, re.MULTILINE)
    settings = {name: ast.literal_eval(value) for name, value in found}
    bundle = settings.pop("cert", ssl.get_default_verify_paths().cafile)
    words = [word.removeprefix("file://") for value in settings.values() for word in value.split()]
    # An index on disk links to files beside it.
    folders = {word.removesuffix("/simple") for word in words if word.startswith("/") and Path(word).exists()}
    mounts = {folder: folder for folder in sorted(folders)}
    if bundle:
        settings["cert"] = "/etc/pip-ca.crt"
        mounts["/etc/pip-ca.crt"] = bundle
    config = CACHE / "pip.conf"
    config.write_text("[global]\n" + "".join(f"{name} = {value}\n" for name, value in settings.items()))
    mounts["/etc/pip.conf"] = config
    return [f"--volume={source}:{target}:ro" for target, source in mounts.items()]


def build():
    """Returns the images as archives that containerd can import. Unchanged layers are reused."""
    install_from_debian(DEBIAN)
    (CACHE / "archives").mkdir(parents=True, exist_ok=True)
    build_base()
    options = ["--layers", "--isolation=chroot", f"--build-arg=BASE_IMAGE={BASE}", *pip_mounts()]
    for image, source in [(OPERATOR, "operator"), (TRAINER, "trainer_image")]:
        dockerfile = ROOT / source / "Dockerfile"
        subprocess.run([*BUILDAH, "bud", *options, "-f", dockerfile, "-t", image, ROOT], check=True)
    archives = {
        CACHE / "archives" / buildah("images", "-q", name): name for name in (SANDBOX, OPERATOR, TRAINER)
    }
    for outdated in set(CACHE.glob("archives/*")) - archives.keys():
        outdated.unlink()
    for archive, image in archives.items():
        if not archive.exists():
            buildah("push", "--quiet", image, f"docker-archive:{archive}.draft:{image}")
            archive.with_suffix(".draft").rename(archive)
    return list(archives)
