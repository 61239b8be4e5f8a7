"""NAME@RELEASE under the user's settings for pip, with an index that is a folder."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from types import SimpleNamespace

import onnx
import pytest

from graphfuzz.sandbox import releases
from support import parse

RELEASES = "1.0", "2.0rc1", "2.0", "3.0a1"
TOY = SimpleNamespace(package="toy", release_variant="", requirements=lambda release: [])
PLUGIN = """
from graphfuzz_backends import Backend, Release

class Toy(Backend):
    name, module, package, levels = "toy", "toy", "toy", ("only",)

    def requirements(self, release):
        return []

    def start(self):
        import toy
        return Release(toy.version, self.levels, 21)

    @staticmethod
    def build(model, level, disabled):
        import toy
        return -1 if toy.version == "1.0" else 1

    @staticmethod
    def execute(sign, inputs):
        return [sign * inputs["x"]]
"""


def write_wheel(folder, name, version, requires=""):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"version = {version!r}")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def config(tmp_path, monkeypatch):
    """A pip.conf that names the index, and ends in its [global] section."""
    (index := tmp_path / "index").mkdir()
    write_wheel(index, "helper", "1.0")
    for version in RELEASES:
        write_wheel(index, "toy", version, "Requires-Dist: helper\nRequires-Dist: absent; extra == 'more'\n")
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(path := tmp_path / "pip.conf"))
    path.write_text(f"[install]\nfind-links = {index}\n[global]\nno-index = true\n")
    return path


def cached(tmp_path, release, wheels):
    """An environment as graphfuzz caches it, with this one's numpy for a worker."""
    folder = tmp_path / f"cache/graphfuzz/releases/toy-{release}-{sys.implementation.cache_tag}"
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for wheel in wheels:
        shutil.unpack_archive(tmp_path / f"index/{wheel}-py3-none-any.whl", site, "zip")
    (site / "numpy.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "graphfuzz-ready").touch()
    return folder / "bin/python"


def test_a_broken_environment_is_made_again_whatever_the_users_settings(config, tmp_path, monkeypatch):
    settings = dict.fromkeys(("target", "prefix", "root"), str(tmp_path / "elsewhere")) | {"quiet": "3"}
    settings |= dict.fromkeys(("user", "require-virtualenv", "dry-run", "no-deps", "pre"), "1")
    settings |= {"platform": "win32", "requirement": "missing.txt"}
    config.write_text(config.read_text() + "".join(f"{key} = {value}\n" for key, value in settings.items()))
    for key, value in settings.items():
        monkeypatch.setenv(f"PIP_{key.upper().replace('-', '_')}", value)
    assert tuple(map(str, releases.published(TOY, pre_releases=True))) == RELEASES
    python = cached(tmp_path, "1.0", ["toy-1.0"])  # as --no-deps leaves it
    assert releases.environment(TOY, "1.0") == python
    assert subprocess.run([python, "-I", "-c", "import toy, helper"]).returncode == 0
    assert not (tmp_path / "elsewhere").exists()
    config.write_text("[a whole environment needs no pip")
    assert releases.environment(TOY, "1.0") == python


def test_bisect_tries_pre_releases_if_asked_or_if_an_end_is_one(cli, config, tmp_path, monkeypatch):
    listing = SimpleNamespace(stdout=f"Available versions: {', '.join(RELEASES)}")
    monkeypatch.setattr(releases.pip, "run", lambda *_: listing)
    for release in RELEASES:
        cached(tmp_path, release, [f"toy-{release}", "helper-1.0"])
    (tmp_path / "plugin.py").write_text(PLUGIN)
    onnx.save(parse("g (float[4] x) => (float[4] y) { y = Neg(x) }"), tmp_path / "model.onnx")
    command = (
        "bisect",
        tmp_path / "model.onnx",
        "--plugin",
        tmp_path / "plugin.py",
        "--json",
        "--old",
        "toy@1.0",
    )
    for new, broke in ((["toy@2.0"], "2.0"), (["toy@2.0", "--pre"], "2.0rc1"), (["toy@3.0a1"], "2.0rc1")):
        assert cli(*command, "--new", *new).json["after"] == {"version": broke, "verdict": "wrong-result"}
