"""The rules of the layout, and docs that must not go stale."""

import ast
import re
from functools import cache

import networkx
import pytest

import engines
from tests.support.models import ROOT

LAYERS = [{"cli"}, {"server"}, {"ui", "api"}, {"evaluation", "arena"}, {"hosting"}, {"engines"}]
PACKAGES = sorted(set().union(*LAYERS))


@cache
def sources():
    paths = (path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    names = {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in paths}
    return {name: list(ast.walk(ast.parse(path.read_text("utf-8")))) for name, path in names.items()}


def imports_of(module):
    """Those inside functions and for type checking count too."""
    for node in sources()[module]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, module
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in sources() else node.module for name in names)


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_run_one_way(package):
    level = next(index for index, layer in enumerate(LAYERS) if package in layer)
    forbidden = set().union(*LAYERS[: level + 1]) - {package}
    if level > 2:
        forbidden |= {"gradio", "fastapi", "starlette"}
    for module in (name for name in sources() if name.partition(".")[0] == package):
        for imported in imports_of(module):
            assert imported.partition(".")[0] not in forbidden, module
            assert package in ("engines", "cli") or not imported.startswith("engines."), module


def test_no_modules_import_each_other_in_a_circle():
    graph = networkx.DiGraph((module, other) for module in sources() for other in imports_of(module) if other != module)
    assert graph.has_edge("engines.loading", "engines.loading.assembly")
    assert [circle for circle in networkx.strongly_connected_components(graph) if len(circle) > 1] == []


def test_one_file_touches_gradios_internals():
    public = {"gradio.blocks", "gradio.components", "gradio.events"}

    def touches(module):
        imported = {name for name in imports_of(module) if name.partition(".")[0] == "gradio"}
        nodes = sources()[module]
        names = {each.name for n in nodes if getattr(n, "module", "") == "gradio" for each in n.names} - {"themes"}
        private = [
            node.attr
            for node in nodes
            if isinstance(node, ast.Attribute)
            and re.match("_(?!_|asdict)", node.attr)
            and ast.unparse(node.value) != "self"
        ]
        return imported and (imported - public - {"gradio"} or names or private)

    assert [module for module in sources() if touches(module)] == ["server.gradio_internals"]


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
