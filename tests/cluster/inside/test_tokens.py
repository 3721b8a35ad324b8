"""The set-up commands of docs/cluster.md, run as they are written, on Ray's default of token authentication."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.models import ROOT, run_python

ADDRESS = "127.0.0.1:6379"


@pytest.fixture(scope="module")
def token(tmp_path_factory):
    """Starts two nodes, each with a home folder of its own. They end with the namespace."""
    page = (ROOT / "docs/cluster.md").read_text("utf-8")
    on_head, on_others = re.search(r"(# On the head\n.*?)\n\n(.*?)```", page, re.S).groups()
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_AUTH_MODE")
        patch.delenv("RAY_AUTH_TOKEN")
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.setenv("HOME", str(head := tmp_path_factory.mktemp("head")))
        subprocess.run(["bash", "-ec", on_head], check=True, timeout=180)
        token = (head / ".ray/auth_token").read_text().strip()
        patch.setenv("HOME", str(tmp_path_factory.mktemp("other")))
        on_others = on_others.replace("=TOKEN", f"={token}").replace("head:", "127.0.0.1:")
        subprocess.run(["bash", "-ec", on_others], check=True, timeout=180)
        yield token


@pytest.mark.usefixtures("token")
@pytest.mark.parametrize(
    "variables", [{}, {"RAY_AUTH_TOKEN": "another"}, {"RAY_AUTH_MODE": "disabled"}], ids=["missing", "wrong", "off"]
)
def test_a_missing_or_wrong_token_is_named(variables):
    command = [sys.executable, "app.py", "--ray", ADDRESS]
    run = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True, timeout=120)
    assert (run.returncode, "Traceback" in run.stderr) == (2, False), run.stderr
    assert "is missing or wrong. Set RAY_AUTH_TOKEN" in run.stderr.splitlines()[-1], run.stderr


def test_the_heads_token_is_all_that_is_needed_to_join_both_nodes(token):
    join = f"from engines.cluster import ClusterOptions, connect; connect(ClusterOptions({ADDRESS!r}))"
    count = "import ray; print(sum(node['Alive'] for node in ray.nodes()))"
    assert run_python(f"{join}; {count}", RAY_AUTH_TOKEN=token).split()[-1] == "2"
