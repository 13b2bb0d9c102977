"""Runs single instructions of the trainer's Dockerfile in a shell. The end-to-end tier builds it whole."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

from tests.harness.tools import ROOT

DRIVER = "/usr/local/nvidia/lib64"
EFA = "/opt/amazon/efa/lib:/opt/amazon/ofi-nccl/lib"


def instruction(kind, word):
    """What follows the keyword of the one instruction of that kind that has the word."""
    lines = (ROOT / "trainer_image/Dockerfile").read_text().replace("\\\n", "").splitlines()
    (found,) = (line for line in lines if line.startswith(f"{kind} ") and word in line)
    return found.removeprefix(f"{kind} ")


def shell(script, **env):
    return subprocess.run(["/bin/sh", "-c", script], env=env, capture_output=True, text=True)


def in_the_image(script, **base):
    """ENV expands $NAME and ${NAME:+word} as a shell does."""
    return shell(f"export {instruction('ENV', 'LD_LIBRARY_PATH')}; {script}", **base)


@pytest.mark.parametrize(
    ("base", "expected"),
    [({}, DRIVER), ({"LD_LIBRARY_PATH": ""}, DRIVER), ({"LD_LIBRARY_PATH": EFA}, f"{DRIVER}:{EFA}")],
)
def test_the_library_path_keeps_the_bases_and_gains_no_empty_entry(base, expected):
    done = in_the_image(f'{instruction("RUN", "LD_LIBRARY_PATH")}; echo "$LD_LIBRARY_PATH"', **base)
    assert done.stdout.strip() == expected


@pytest.mark.parametrize("path", [f"{EFA}:", f":{EFA}", f"{EFA}::/opt/lib"])
def test_a_base_whose_library_path_has_an_empty_entry_is_refused(path):
    done = in_the_image(instruction("RUN", "LD_LIBRARY_PATH"), LD_LIBRARY_PATH=path)
    assert (done.returncode, "empty entry" in done.stderr) == (1, True)


def test_gkes_nvidia_smi_is_on_the_path():
    assert (
        in_the_image('echo "$PATH"', PATH="/opt/venv/bin").stdout == "/opt/venv/bin:/usr/local/nvidia/bin\n"
    )


@pytest.mark.parametrize(
    ("settings", "indexes"),
    [
        ([], []),
        (["FLASH_ATTENTION_3=0"], []),
        (["FLASH_ATTENTION_3=1"], ["https://download.pytorch.org/whl/cu130"]),
        (["FLASH_ATTENTION_3=1", "FLASH_ATTENTION_INDEX=https://example.com/a"], ["https://example.com/a"]),
    ],
)
def test_make_images_asks_for_flash_attention_only_on_request(settings, indexes):
    command = ["make", "--dry-run", "images", "REGISTRY=team", *settings]
    commands = subprocess.check_output(command, cwd=ROOT, text=True)
    assert re.findall(r"--build-arg FLASH_ATTENTION_INDEX=(\S+) -f trainer_image/", commands) == indexes


def publish(index, name, version, *, module, requires=()):
    wheel = f"{name}-{version}-py3-none-any.whl"
    (folder := index / name.replace("_", "-")).mkdir(parents=True)
    (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    with zipfile.ZipFile(folder / wheel, "w") as archive:
        archive.writestr(f"{module}.py", "")
        archive.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(metadata))
        archive.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr(f"{name}-{version}.dist-info/RECORD", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_wanted", "module", "exit_code", "installed"),
    [
        (False, "flash_attn_interface", 0, []),
        (True, "flash_attn_interface", 0, ["flash_attn_interface"]),
        (True, "renamed", 1, ["renamed"]),
    ],
)
def test_flash_attention_is_added_without_another_torch_or_the_build_fails(
    tmp_path, is_wanted, module, exit_code, installed
):
    index, packages = tmp_path / "index", tmp_path / "packages"
    publish(index, "flash_attn_3", "3.0.0", module=module, requires=["torch>=99"])
    publish(index, "torch", "99", module="torch")
    programs = 'pip() { "$PYTHON" -m pip "$@"; }; python() { PYTHONPATH=$PIP_TARGET "$PYTHON" -S "$@"; }'
    done = shell(
        f"{programs}; {instruction('RUN', 'FLASH_ATTENTION_INDEX')}",
        FLASH_ATTENTION_INDEX=index.as_uri() if is_wanted else "",
        PYTHON=sys.executable,
        PIP_TARGET=str(packages),
        PIP_CONFIG_FILE=os.devnull,
        PIP_DISABLE_PIP_VERSION_CHECK="1",
        PIP_NO_CACHE_DIR="1",
    )
    found = [file.stem for file in packages.glob("*.py")]
    assert (done.returncode, found) == (exit_code, installed), done.stderr
