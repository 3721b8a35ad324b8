"""The rules of the layout, and docs that must not go stale."""

import ast
import re

import pytest

import engines
from tests.support.models import ROOT

FORBIDDEN = {
    "engines": {"hosting", "ui", "api", "cli", "gradio", "fastapi", "starlette"},
    "hosting": {"ui", "api", "cli"},
    "ui": {"api", "cli"},
    "api": {"ui", "cli"},
}


@pytest.mark.parametrize("package", FORBIDDEN)
def test_imports_run_one_way(package):
    for path in (ROOT / package).rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        modules = {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
        modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
        assert not {module.partition(".")[0] for module in modules} & FORBIDDEN[package], path
        assert package == "engines" or not any(module.startswith("engines.") for module in modules), path


def test_the_table_of_models_is_the_catalog():
    rows = re.findall(
        r"^\| `([\w-]+)`.*\| `(\S+/\S+)` \| (?:yes|no)", (ROOT / "docs/models.md").read_text("utf-8"), re.M
    )
    assert rows == [(entry.id, entry.source) for entry in engines.Catalog.read()]


def test_the_tutorial_shows_the_real_example():
    example, tutorial = (ROOT / name for name in ("examples/family/model.py", "docs/adding-a-family.md"))
    assert example.read_text("utf-8") in tutorial.read_text("utf-8")


def test_links_in_the_docs_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
