"""The wheel, installed with nothing but what it declares, and run away from the checkout."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata

import httpx
import pytest

from cli.space.installation import PACKAGES, app_files, package_name, requirements
from tests.space.running import greedy_reply, running
from tests.support.models import ROOT, save_transformers_model

# What the app imports without naming, since the package that it does name fixes the version.
COMES_WITH = {"llvmlite": "numba"} | dict.fromkeys(
    ("anyio", "fastapi", "pydantic", "pydantic_core", "starlette", "uvicorn"), "gradio"
)

IMPORT_ALL = """
import importlib, pkgutil, sys
for package in sys.argv[1:]:
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + ".", lambda name: None):
        try:
            assert "site-packages" in importlib.import_module(module.name).__file__
        except ModuleNotFoundError as error:
            print(error.name.partition(".")[0])
"""


def test_the_requirements_are_the_packages_and_need_no_other_file():
    """A Space installs requirements.txt before it has the rest of the repository."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    assert project["tool"]["setuptools"]["dynamic"]["dependencies"] == {"file": ["requirements.txt"]}
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"\w[\w-]*([<>=]=?[\d.]+,?)+", line)] == []


def test_every_import_is_declared():
    extras = [line for extra in ("keras", "ray", "transformers", "zerogpu") for line in requirements(extra)]
    declared, providers = {*map(package_name, requirements() + extras)}, metadata.packages_distributions()
    imported = set()
    for file in (file for file in app_files().values() if file.suffix == ".py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                imported |= {name.partition(".")[0] for name in names}
    others = imported - {*PACKAGES, *sys.stdlib_module_names}
    needed = {COMES_WITH.get(module) or package_name(providers.get(module, [module])[0]) for module in others}
    assert needed - declared == set()


def run(*command, folder):
    result = subprocess.run([*map(str, command)], cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.timeout(1500)  # it may have to download torch
def test_the_wheel_replies_and_deploys_from_a_fresh_environment(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    # From a copy: a checkout's old build/ and egg-info could supply a file that pyproject.toml leaves out.
    leftovers = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "tests", "docs")
    shutil.copytree(ROOT, source := tmp_path / "source", ignore=leftovers)
    run(sys.executable, "-m", "build", "--outdir", tmp_path, folder=source)  # the wheel, by way of the sdist
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if name.partition("/")[0] in PACKAGES}
    sources = {file.relative_to(source).as_posix() for name in PACKAGES for file in (source / name).rglob("*.*")}
    assert shipped == sources
    shutil.rmtree(source)

    (elsewhere := tmp_path / "elsewhere").mkdir()
    environment = tmp_path / "environment"
    python, terrarium = (
        environment / ("Scripts" if sys.platform == "win32" else "bin") / n for n in ("python", "terrarium")
    )
    try:
        run(sys.executable, "-m", "venv", "--without-pip", environment, folder=elsewhere)
        run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", wheel, folder=elsewhere)
        assert set(run(python, "-c", IMPORT_ALL, *PACKAGES, folder=elsewhere).split()) <= {"ray"}

        save_transformers_model(elsewhere / "fern", "llama")
        with running([terrarium, "--model", "fern"], elsewhere) as server:
            assert server.reply("fern") == greedy_reply(elsewhere / "fern")
            assert "<gradio-app" in httpx.get(server.url, timeout=60).text
            status, log = server.stop()
        assert (status, "WARNING" in log) == (0, False), log  # as it would warn if Numba could not run

        listed = run(terrarium, "deploy", "ada/zoo", "--model", "fern", "--dry-run", folder=elsewhere).split()
        assert shipped | {"LICENSE", "requirements.txt", "models/fern/model.safetensors"} <= set(listed)
        declared = run(python, "-c", "import cli.space.installation as i; print(*i.requirements())", folder=elsewhere)
        assert sorted(map(package_name, declared.split())) == sorted(map(package_name, requirements()))
    finally:
        shutil.rmtree(environment, ignore_errors=True)  # gigabytes, and pytest keeps its last three runs
