"""Each folder's code has modules of its own, and none waits for another's."""

import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from engines import GenerationError, LoadError
from tests.support.layouts import assert_predicts_as, keywords, net, opened, trained_net, write
from tests.support.models import ROOT, greedy, run_python

NET = net(keywords())
BUILD = "\ndef build(folder):\n    return Net()\n"
WAIT = "import torch; torch.reached.set(); torch.released.wait()\n"
PACKAGES = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]["find"]["include"]
OUR_NAMES = ["app", *(name.rstrip("*") for name in PACKAGES if name != "engines*")]
SETTINGS = """
from __future__ import annotations
from dataclasses import dataclass
from typing import ClassVar

@dataclass
class Settings:
    kind: ClassVar[str]
    heads: int
"""


def save_with_object(path, module, content, **state):
    """With an object that is pickled as a `Settings` of that module."""
    kind = type("Settings", (), {"__module__": module})
    vars(settings := kind()).update(state)
    with pytest.MonkeyPatch.context() as patch:
        for at in range(module.count(".") + 1):
            patch.setitem(sys.modules, module.rsplit(".", at)[0], type(sys)(module))
        sys.modules[module].Settings = kind
        torch.save({**content, "settings": settings}, path)


def run(folder, files, seed=0):
    return write(folder, {"ckpt.pt": trained_net(seed).state_dict(), **files})


@pytest.mark.parametrize(
    "hanging",
    [
        {"model.py": WAIT + NET + BUILD},
        {"model.py": f"{NET}\ndef build(folder):\n    {WAIT}    return Net()"},
        {"model.py": "import importlib\nNet = importlib.import_module('parts').Net" + BUILD, "parts.py": WAIT + NET},
        {"model.py": NET.replace("        pass\n", f"        {WAIT}")},
        {"model.py": f"{NET}\nclass Settings:\n    def __setstate__(self, state):\n        {WAIT}"},
        {"model.py": NET.replace("        x = self.embed", f"        {WAIT}        x = self.embed") + BUILD},
    ],
    ids=["import", "build", "sibling", "found class", "unpickling", "forward"],
)
def test_other_models_and_its_mended_self_load_while_one_hangs(hanging, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "reached", threading.Event(), raising=False)
    monkeypatch.setattr(torch, "released", threading.Event(), raising=False)
    folder = run(tmp_path / "hung", hanging)
    if "Settings" in hanging["model.py"]:
        save_with_object(folder / "ckpt.pt", "model", {"model": trained_net().state_dict()}, heads=2)
    sound = {"model.py": "from parts import Net" + BUILD, "parts.py": NET}
    with ThreadPoolExecutor() as threads:
        try:
            hung = threads.submit(opened, folder)
            assert torch.reached.wait(60)
            for seed, other in ((1, tmp_path / "other"), (2, folder)):
                assert_predicts_as(threads.submit(opened, run(other, sound, seed)).result(60), trained_net(seed))
            optional = "try:\n    import parts\nexcept ImportError:\n    pass\nelse:\n    raise SystemExit\n"
            assert_predicts_as(opened(run(tmp_path / "third", {"model.py": optional + NET + BUILD})), trained_net())
            assert not hung.done()
        finally:
            torch.released.set()
    assert not {"model", "parts"} & sys.modules.keys()


LAYOUTS = {
    "package": {
        "model.py": "import lib.nets.small\nfrom lib import *\nNet = lib.nets.small.Net\nassert sizes.HEADS" + BUILD,
        "lib/__init__.py": "__all__ = ['sizes']",
        "lib/sizes.py": "from . import nets\nHEADS = 2",
        "lib/nets/__init__.py": "from .. import sizes",
        "lib/nets/small.py": "from ..sizes import HEADS\n" + NET,
        "lib/torch.py": "raise SystemExit",
    },
    "sys.path": {
        "model.py": "import sys, pathlib\nsys.path.append(str(pathlib.Path(__file__).parent / 'code'))\n"
        "from parts import Net" + BUILD,
        "code/parts.py": NET,
    },
    "a folder above": {
        "model.py": "import sys, pathlib\nsys.path.append(str(pathlib.Path(__file__).parents[1]))\n"
        "from project.parts import Net" + BUILD,
        "parts.py": NET,
    },
    "a package called model": {"model.py": NET + BUILD, "model/__init__.py": "raise SystemExit"},
    "within forward": {
        "model.py": NET.replace("        return self.head", "        import late\n        return self.head") + BUILD,
        "late.py": SETTINGS,
    },
    "a library's name": {"model.py": "from tabnanny import Net" + BUILD, "tabnanny.py": SETTINGS + NET},
    "a script that trains": {
        "model.py": "from train import Net" + BUILD,
        "train.py": NET + "\nopen(1 / 0)\nNet()(x).sum().backward()",
    },
    "TorchScript": {"model.py": NET + "\n@torch.jit.script\nclass Pair:\n    def __init__(self): self.a = 1\n" + BUILD},
}


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_imports_work_as_in_python(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    assert_predicts_as(opened(run(tmp_path / "project", LAYOUTS[layout])), trained_net())
    assert not {"lib", "project", "project.parts", "parts", "late", "train", "tabnanny"} & sys.modules.keys()


HERE = "import importlib.util, pathlib, pkgutil, sys\nhere = pathlib.Path(__file__).parent\n"
BY_PATH = """
spec = importlib.util.spec_from_file_location("n", here / "my-net.py")
n = sys.modules["n"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(n)
k = n.k
"""
ONE, TWO = "def k(): return 1\n", "def k(): return 2\n"
SETS_ITSELF = "import sys\nK = 1\nsetattr(sys.modules[__name__], 'K', 2)\ndef k(): return K"
DATA = {"pk/__init__.py": "", "pk/k.txt": "2"}
RESOURCE = "import importlib.resources as r\nK = int((r.files('pk') / 'k.txt').read_text())\ndef k(): return K"
# The start of a model.py, and the other files. As Python imports them, `k()` is 2.
SEMANTICS = {
    "inner folder first": (
        "sys.path.insert(0, str(here / 'v2'))\nfrom layers import k",
        {"layers.py": ONE, "v2/layers.py": TWO},
    ),
    "inner folder last": (
        "sys.path.append(str(here / 'v2'))\nfrom layers import k",
        {"layers.py": TWO, "v2/layers.py": ONE},
    ),
    "outer folder first": (
        "sys.path = [str(here.parent / 'lib'), *sys.path]\nfrom blocks import k",
        {"blocks.py": ONE, "../lib/blocks.py": TWO},
    ),
    "the path changes after an import": (
        "import pk\nsys.path.insert(0, str(here / 'v2'))\nfrom pk.a import k",
        {"pk/__init__.py": "", "pk/a.py": TWO, "v2/pk/__init__.py": "", "v2/pk/a.py": ONE},
    ),
    "forgotten and imported again": (
        "import layers\ndel sys.modules['layers']\nsys.path.insert(0, str(here / 'v2'))\nfrom layers import k",
        {"layers.py": ONE, "v2/layers.py": TWO},
    ),
    "by path": (BY_PATH, {"my-net.py": "import helper\ndef k(): return helper.k()", "helper.py": TWO}),
    "by path, star": (BY_PATH, {"my-net.py": ONE + "from conf import *", "conf.py": TWO}),
    "by path, sets sys.path": (
        BY_PATH,
        {
            "my-net.py": HERE + "sys.path.insert(0, str(here / 'v2'))\ndef k():\n import late\n return late.k()",
            "late.py": ONE,
            "v2/late.py": TWO,
        },
    ),
    "runpy": (
        "import runpy\nK = runpy.run_path(str(here / 'a.py'))['k']()\ndef k(): return K",
        {"a.py": ONE + "from conf import *", "conf.py": TWO},
    ),
    "shared code imports the run's": (
        "sys.path.append(str(here.parent))\nfrom shared_net import k",
        {"../shared_net.py": "import run_config\ndef k(): return run_config.k()", "run_config.py": TWO},
    ),
    "a script that trains imports shared code": (
        "sys.path.append(str(here.parent))\nfrom train import k",
        {"train.py": "import common\ndef k(): return common.k()\nloss.backward()", "../common.py": TWO},
    ),
    "sets itself": ("from conf import k", {"conf.py": SETS_ITSELF}),
    "sets itself, with a library's name": ("from tabnanny import k", {"tabnanny.py": SETS_ITSELF}),
    "keeps itself": ("this = sys.modules[__name__]\nK = 2\ndef k(): return this.K", {}),
    "replaces itself": (
        "from lazy import k",
        {"lazy/__init__.py": ONE + "import sys, types\nsys.modules[__name__] = types.SimpleNamespace(k=lambda: 2)"},
    ),
    "an alias": ("import new\nsys.modules['old'] = new\nfrom old import k", {"old.py": ONE, "new.py": TWO}),
    "reload": (
        "import conf\nconf.k = None\nimportlib.reload(conf)\nk = conf.k",
        {"conf.py": TWO},
    ),
    "a package's own path": (
        "from pk.a import k",
        {"pk/__init__.py": "__path__.insert(0, __path__[0] + '/v2')", "pk/a.py": ONE, "pk/v2/a.py": TWO},
    ),
    "a namespace in two places": (
        "import ns.a\nsys.path.insert(0, str(here / 'v2'))\nfrom ns.b import k",
        {"ns/a.py": "", "ns/b.py": ONE, "v2/ns/b.py": TWO},
    ),
    "plugins": (
        "import pk\nfor each in pkgutil.iter_modules(pk.__path__): importlib.import_module('pk.' + each.name)\n"
        "k = pk.k",
        {"pk/__init__.py": ONE, "pk/a.py": "import pk\npk.k = lambda: 2"},
    ),
    "by way of a library": (
        "import pydoc\nconf = pydoc.locate('conf')\nconf.K = 2\ndef k(): return conf.k()",
        {"conf.py": "K = 1\ndef k(): return K"},
    ),
    "a library imports a plugin": (
        "import known\npkgutil.resolve_name('plugin')\nk = known.k",
        {"known.py": ONE, "plugin.py": "import known\nknown.k = lambda: 2"},
    ),
    "find_spec": (
        "import known\nspec = importlib.util.find_spec('plugin')\n"
        "spec.loader.exec_module(importlib.util.module_from_spec(spec))\nk = known.k",
        {"known.py": ONE, "plugin.py": "import known\nknown.k = lambda: 2"},
    ),
    "a library sets sys.path": (
        "import torch\nk = torch.hub.load(str(here / 'v2'), 'get', source='local')",
        {"v2/hubconf.py": "import layers\ndef get(): return layers.k", "v2/layers.py": TWO, "layers.py": ONE},
    ),
    "a new builtin": ("import builtins\nbuiltins.KAY = 2\nK = KAY\ndel builtins.KAY\ndef k(): return K", {}),
    "a standard module that is in use": ("import copy\ndef k(): return copy.copy(2)", {"copy.py": "copy = str"}),
    "resources": (RESOURCE, DATA),
    "resources of a namespace": ("import pk\n" + RESOURCE, {"pk/k.txt": "2"}),
    "get_data": ("K = int(pkgutil.get_data('pk', 'k.txt'))\ndef k(): return K", DATA),
}


def checking(folder, start, files):
    source = NET.replace("        x = self.embed", "        assert k() == 2\n        x = self.embed")
    return run(folder, {"model.py": f"{HERE}{start}\n{source}{BUILD}", **files})


@pytest.mark.parametrize("case", SEMANTICS)
def test_a_name_means_the_module_that_it_would_in_python(case, tmp_path):
    path = sys.path[:]
    assert_predicts_as(opened(checking(tmp_path / "run", *SEMANTICS[case])), trained_net())
    assert sys.path == path


def test_a_model_py_beside_the_checkpoint_imports_its_own_neighbours(tmp_path):
    checking(tmp_path / "best", "from conf import k", {"conf.py": TWO})
    write(tmp_path, {"model.py": "def build(folder): 1 / 0", "conf.py": ONE})
    assert_predicts_as(opened(tmp_path), trained_net())


def test_runs_that_share_code_keep_their_own_while_another_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "reached", threading.Event(), raising=False)
    monkeypatch.setattr(torch, "released", threading.Event(), raising=False)
    start = "sys.path += [str(here.parent), str(here / 'code')]\n" + BY_PATH
    files = {"my-net.py": "from common import k", "../common.py": "import conf\ndef k(): return conf.k()"}
    with ThreadPoolExecutor() as threads:
        try:
            threads.submit(opened, checking(tmp_path / "hung", start + WAIT, files | {"code/conf.py": ONE}))
            assert torch.reached.wait(60)
            engine = opened(checking(tmp_path / "run", start, files | {"code/conf.py": TWO}))
            assert_predicts_as(engine, trained_net())
        finally:
            torch.released.set()
    assert_predicts_as(engine, trained_net())


@pytest.mark.parametrize("file", ["{}.py", "{}/__init__.py", "{}/nets.py"])
@pytest.mark.parametrize("ending", [BUILD, ""], ids=["build", "found"])
@pytest.mark.parametrize("names", [["evaluation", "server"], pytest.param(OUR_NAMES, marks=pytest.mark.slow)], ids=len)
def test_a_folders_module_may_have_one_of_terrariums_names(file, ending, names, tmp_path):
    files = {file.format(name): f"{name}_heads = 2" for name in names}
    inner = "from {0} import nets as {0}_nets; {0}_heads = {0}_nets.{0}_heads\n"
    lines = "".join((inner if "nets" in file else "from {0} import {0}_heads\n").format(name) for name in names)
    check = f"assert Matrix and {' == '.join(f'{name}_heads' for name in names)}\n"
    source = "from engines.layers import Matrix\n" + lines + NET.replace("        pass\n", f"        {check}")
    assert_predicts_as(opened(run(tmp_path, {**files, "model.py": source + ending})), trained_net())
    from evaluation.user_files import decode_text

    assert decode_text(b"ours", "a.txt") == "ours"


READS_A_PICKLE = """
import pickle
def build(folder):
    saved = torch.load(folder / "ckpt.pt", weights_only=False)
    assert type(saved["settings"]).__annotations__["heads"] == "int"
    assert pickle.loads(pickle.dumps(saved["settings"])) == saved["settings"]
    model = Net(heads=saved["settings"].heads)
    model.load_state_dict(saved["model"])
    return model
"""


def reading_a_pickle(folder, module, seed=0):
    files = {"terrarium.toml": "checkpoint = false", f"{module.replace('.', '/')}.py": SETTINGS}
    write(folder, files | {"model.py": SETTINGS * (module == "model") + net(keywords()) + READS_A_PICKLE})
    save_with_object(folder / "ckpt.pt", module, {"model": trained_net(seed).state_dict()}, heads=2)
    return folder


@pytest.mark.parametrize("module", ["model", "settings", "lib.settings", "evaluation", "server.settings"])
def test_a_pickle_that_build_reads_gets_the_folders_classes(module, tmp_path):
    import evaluation
    import server  # noqa: F401

    assert_predicts_as(opened(reading_a_pickle(tmp_path, module)), trained_net())
    assert not hasattr(evaluation, "Settings")


def test_a_class_that_build_declares_safe_is_known_by_its_own_name(tmp_path):
    source = (folder := reading_a_pickle(tmp_path, "model")) / "model.py"
    safely = "with torch.serialization.safe_globals([Settings]): saved = torch.load(folder / 'ckpt.pt')  #"
    source.write_text(source.read_text().replace("saved = torch.load", safely))
    assert_predicts_as(opened(folder), trained_net())


@pytest.mark.slow
def test_that_holds_where_terrariums_own_package_has_not_been_imported(tmp_path):
    code = "import sys, engines; engines.load(sys.argv[1], trust_code=True, compile=False); import evaluation.scoring"
    assert run_python(code + "; print('ok')", reading_a_pickle(tmp_path, "evaluation")) == "ok"


ODD = """
class Odd(BaseException): pass
class Mute(Exception):
    def __str__(self): raise SystemExit
    def __getattr__(self, name): raise KeyError(name)
"""


@pytest.mark.parametrize("error", ["Odd", "Mute", "KeyboardInterrupt", "GeneratorExit", "StopIteration"])
@pytest.mark.parametrize("place", ["build", "found class", "reply"])
def test_whatever_its_code_raises_becomes_a_clear_error(error, place, tmp_path):
    line = "if ids[0, 0] == 7: raise {}" if place == "reply" else "raise {}"
    before = "        x = self.embed" if place == "reply" else "        pass"
    source = NET.replace(before, f"        {line.format(error)}\n{before}")
    folder = run(tmp_path, {"model.py": ODD + source + BUILD * (place != "found class")})
    kind = GenerationError if place == "reply" else LoadError
    with ThreadPoolExecutor() as threads, pytest.raises(kind, match=rf"raised {error} in model\.py, line \d+"):
        threads.submit(lambda: list(opened(folder).stream([7], greedy(1)))).result()


def test_ctrl_c_still_stops_a_command(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        opened(run(tmp_path, {"model.py": "def build(folder): raise KeyboardInterrupt"}))
