"""Runs the tests that start Ray, each group in a namespace that has only loopback and leaves no process behind."""

import os
import re
import secrets
import subprocess
import sys
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import pytest
from huggingface_hub import constants

from bench.loopback_only import confined, obstacle
from engines import load
from tests.cluster.support import INSIDE_VARIABLE
from tests.page.site import ROOT

pytestmark = pytest.mark.slow


def passed_inside(*arguments):
    if reason := obstacle() or (None if find_spec("ray") else "the ray extra is not installed"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Ray cannot be run in isolation here: {reason}")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "RAY_"))}
    variables |= {INSIDE_VARIABLE: "1", "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": constants.HF_HUB_CACHE}
    variables |= {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONPATH": str(ROOT)}
    command = confined(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "--durations=5",
            "--disable-warnings",
            "--maxfail=10",
            "-p",
            "no:cacheprovider",
            *arguments,
        ]
    )
    with TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        # So that nothing is left in the developer's own Ray folders.
        variables |= {"RAY_TMPDIR": folder, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        run = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=580)
    print(run.stdout, run.stderr)
    assert run.returncode == 0, run.stdout[-6000:]
    return int(re.findall(r"(\d+) passed", run.stdout)[-1])


def test_the_api_tests_pass_on_two_replicas():
    load("smollm2-135m").close()  # downloads it while there is a network
    assert passed_inside("tests/api", "-m", "not slow") > 200


@pytest.mark.parametrize("group", ["replicas", "program", "tokens"])
def test_inside(group):
    assert passed_inside(f"tests/cluster/inside/test_{group}.py")
