"""A Python build is known by its files, and not only by their versions."""

import json
import os

import pytest

from tests.support import fakes
from tunegate import Arm
from tunegate.builds.contents import build_of
from tunegate.claims.live import is_another
from tunegate.engines import install_of


@pytest.fixture
def packages(tmp_path):
    fakes.venv_with(tmp_path / "venv", "served", "1.0")
    folder = next(tmp_path.glob("venv/lib/*/site-packages"))
    (folder / "served-1.0.dist-info/RECORD").write_text("served.py,sha256=one,0\nserved-1.0.dist-info/RECORD,,\n")
    return folder


@pytest.fixture
def build(tmp_path, packages):
    arm = Arm("custom", "model", command=f"{tmp_path}/venv/bin/python -m served --port {{server.port}}")
    return lambda: build_of(install_of(arm))


def test_a_reinstall_of_other_code_under_the_same_version_is_another_build(packages, build):
    before = build()
    assert not is_another(before, build())
    (packages / "served-1.0.dist-info/RECORD").write_text("served.py,sha256=two,0\nserved-1.0.dist-info/RECORD,,\n")
    assert is_another(before, build())


def test_an_edit_of_an_installed_file_is_another_build(packages, build):
    os.utime(packages / "served-1.0.dist-info/RECORD", (0, 0))
    before = build()
    (packages / "served.py").write_text("slower = True\n")
    assert is_another(before, build())


def test_an_edit_of_an_editable_install_is_another_build(tmp_path, packages, build):
    (source := tmp_path / "source").mkdir()
    origin = {"url": source.as_uri(), "dir_info": {"editable": True}}
    (packages / "served-1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    (source / "kernels.py").write_text("size = 512\n")
    before = build()
    (source / "kernels.py").write_text("size = 128\n")
    assert is_another(before, build())


@pytest.mark.parametrize("name", ["sizes.json", "attention.cu", "libkernels.so.12", "_C.so"])
@pytest.mark.parametrize("is_editable", [False, True])
def test_any_file_of_a_package_counts_even_if_its_size_stays(tmp_path, packages, build, name, is_editable):
    root = tmp_path / "source" if is_editable else packages
    (file := root / "kernels/data" / name).parent.mkdir(parents=True)
    (root / "kernels/__init__.py").touch()
    if is_editable:
        origin = {"url": root.as_uri(), "dir_info": {"editable": True}}
        (packages / "served-1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    else:
        record = packages / "served-1.0.dist-info/RECORD"
        record.write_text(f"kernels/data/{name},sha256=one,3\n{record.read_text()}")
        os.utime(record, (0, 0))
    file.write_text("512")
    before = build()
    file.write_text("128")
    assert is_another(before, build())


@pytest.mark.parametrize("command", ["{}/serve.sh", "sh {}/serve.sh", "env A=1 {}/venv/bin/python -m served"])
def test_a_wrapper_does_not_show_which_build_runs(tmp_path, build, command):
    (tmp_path / "serve.sh").write_text(f'#!/bin/sh\nexec {tmp_path}/venv/bin/python -m served "$@"\n')
    (tmp_path / "serve.sh").chmod(0o755)
    arm = Arm("custom", "model", command=f"{command.format(tmp_path)} --port {{server.port}}")
    assert not build_of(install_of(arm)).is_identified
    assert build().is_identified
