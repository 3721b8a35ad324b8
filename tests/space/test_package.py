"""The wheel, installed with nothing but what it declares, and run away from the checkout."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata

import httpx
import pytest
from packaging.requirements import Requirement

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
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    assert lines == requirements(), "pyproject.toml lists the same packages, with a range for torch"
    assert "torch==2.13.0" in lines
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


def shipped(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if name.partition("/")[0] in PACKAGES}


def run(*command, folder):
    variables = os.environ | {"PYTHONPATH": "", "HF_HUB_OFFLINE": "1"}
    result = subprocess.run(
        [*map(str, command)], cwd=folder, env=variables, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """From a copy: a checkout's old build/ and egg-info could supply a file that pyproject.toml leaves out."""
    folder = tmp_path_factory.mktemp("build")
    leftovers = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "tests", "docs")
    shutil.copytree(ROOT, folder / "source", ignore=leftovers)
    run(sys.executable, "-m", "build", "--outdir", folder, folder=folder / "source")  # by way of the sdist
    [built] = folder.glob("*.whl")
    return built


class Installation:
    """A fresh environment, and a folder to work in that has a model called fern."""

    def __init__(self, root):
        self.folder, self.environment = root / "work", root / "environment"
        scripts = self.environment / ("Scripts" if sys.platform == "win32" else "bin")
        self.python, self.terrarium = scripts / "python", scripts / "terrarium"
        save_transformers_model(self.folder / "fern", "llama")
        self.run(sys.executable, "-m", "venv", "--without-pip", self.environment)

    def run(self, *command):
        return run(*command, folder=self.folder)

    def borrow_torch(self):
        """Links to this environment's copy, since unpacking its gigabytes again takes minutes. pip checks its pin."""
        [packages] = self.environment.glob("lib/*/site-packages")
        for each in metadata.distributions():
            if re.match(r"(torch|triton)$|nvidia|cuda", each.name):
                for top in {file.parts[0] for file in each.files} - {".."}:
                    if not (packages / top).exists():
                        (packages / top).symlink_to(each.locate_file(top))

    def add(self, *packages):
        self.run(sys.executable, "-m", "pip", "--python", self.python, "install", "--no-compile", *packages)

    def check_reply(self):
        with running([self.terrarium, "--model", "fern"], self.folder) as server:
            assert server.reply("fern") == greedy_reply(self.folder / "fern")
            assert "<gradio-app" in httpx.get(server.url, timeout=60).text
            status, log = server.stop()
        assert (status, "WARNING" in log) == (0, False), log  # as it would warn if Numba could not run


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("installed"))
    try:
        if sys.platform == "linux":
            installation.borrow_torch()
        installation.add(wheel)
        yield installation
    finally:
        shutil.rmtree(installation.environment)  # gigabytes, and pytest keeps its last three runs


@pytest.mark.slow
def test_the_wheel_has_every_file_of_the_app(wheel):
    source = wheel.with_name("source")
    files = {file.relative_to(source).as_posix() for name in PACKAGES for file in (source / name).rglob("*.*")}
    assert shipped(wheel) == files


@pytest.mark.slow
@pytest.mark.timeout(1500)  # it may have to download torch
def test_every_module_imports_and_the_command_replies(installed):
    assert set(installed.run(installed.python, "-c", IMPORT_ALL, *PACKAGES).split()) <= {"ray"}
    installed.check_reply()


@pytest.mark.slow
def test_it_deploys_without_a_checkout(installed, wheel):
    listed = installed.run(installed.terrarium, "deploy", "ada/zoo", "--model", "fern", "--dry-run").split()
    assert shipped(wheel) | {"LICENSE", "requirements.txt", "models/fern/model.safetensors"} <= set(listed)
    code = "from cli.space.installation import requirements; print(*requirements(), *requirements('keras'))"
    declared = installed.run(installed.python, "-c", code).split()
    assert set(map(Requirement, declared)) == set(map(Requirement, requirements() + requirements("keras")))


@pytest.mark.slow
def test_it_still_replies_beside_the_packages_that_a_space_adds(installed, wheel):
    """They hold pydantic back to an older release, on which the API once failed to import."""
    installed.add(wheel, "gradio[oauth,mcp]", "spaces")
    installed.check_reply()
