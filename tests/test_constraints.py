"""`pip install --constraint constraints.txt '.[vllm]'` has to work on a machine with GPUs."""

import os
import tomllib
import zipfile
from importlib.metadata import PathDistribution

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.ray_cluster import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]


def pins(*files):
    lines = (line for name in files for line in (REPOSITORY / name).read_text().splitlines())
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def applying(texts):
    return [
        each for each in map(Requirement, texts) if not each.marker or each.marker.evaluate({"extra": ""})
    ]


def test_the_pins_allow_the_newest_vllm_that_we_allow():
    if not (wheel := os.environ.get("EVALFLEET_TEST_VLLM_WHEEL")):
        pytest.skip("needs vLLM's wheel: make setup-vllm")
    vllm = PathDistribution(
        next(each for each in zipfile.Path(wheel).iterdir() if each.name.endswith("dist-info"))
    )
    pinned = pins("constraints.txt")
    wanted = {each: pinned.get(canonicalize_name(each.name)) for each in applying(vllm.requires)}
    assert [str(each) for each, pin in wanted.items() if pin and pin not in each.specifier] == []

    ours = applying(PROJECT["optional-dependencies"]["vllm"])[-1]
    major, minor, _ = vllm.version.split(".")
    assert vllm.version in ours.specifier and f"{major}.{int(minor) + 1}" not in ours.specifier


def test_every_declared_package_is_pinned_within_its_range():
    pinned = pins("constraints.txt", "constraints-cpu.txt")
    declared = [
        *PROJECT["dependencies"],
        *(each for extra in PROJECT["optional-dependencies"].values() for each in extra),
    ]
    for each in applying(declared):
        if each.name not in ("evalfleet", "vllm"):
            assert pinned[canonicalize_name(each.name)] in each.specifier, each
