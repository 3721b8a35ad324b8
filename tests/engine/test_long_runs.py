"""A request costs a run of 500 checkpoints what it costs a short one, and still sees each change at once."""

import io
import os
import shutil
from collections import Counter

import pytest

from engines import Catalog
from tests.engine.test_runs import PT, run_with

PATTERNS = ["step_{}.pt", "checkpoints/step_{}.bin", "checkpoint-{}/model.pt"]


def settled(folder):
    """A catalog over files that were all saved long ago."""
    for path in (folder, *folder.rglob("*")):
        os.utime(path, (1e9, 1e9))
    return Catalog().with_first([folder])


def long_run(parent, pattern, count):
    folder = run_with(parent, pattern.format(1))
    for step in range(2, count + 1):
        (path := folder / pattern.format(step)).parent.mkdir(exist_ok=True)
        os.link(folder / pattern.format(1), path)
    return folder


def operations(catalog):
    counts = Counter()

    def counted(function):
        return lambda *arguments, **options: counts.update([function.__name__]) or function(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((os, "stat"), (os, "scandir"), (os, "listdir"), (io, "open")):
            patch.setattr(module, name, counted(getattr(module, name)))
        catalog.refresh()
    return counts


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_refresh_costs_no_more_for_500_checkpoints(pattern, tmp_path):
    one, two, many = (settled(long_run(tmp_path / str(count), pattern, count)) for count in (1, 2, 500))
    assert len(many) == 500
    assert operations(many) == operations(two) == {"stat": operations(one)["stat"] + 1}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_each_change_shows_at_the_next_refresh(pattern, tmp_path):
    folder = long_run(tmp_path, pattern, 3)
    old, new = folder / pattern.format(1), folder / pattern.format(4)
    for change, steps in (
        (lambda: new.parent.mkdir(exist_ok=True), [1, 2, 3]),
        (new.touch, [1, 2, 3]),
        (lambda: new.write_bytes(PT), [1, 2, 3, 4]),
        (lambda: new.write_bytes(PT[:5000]), [1, 2, 3]),
        (
            lambda: shutil.rmtree(old.parent) if "-" in pattern else old.unlink(),
            [2, 3],
        ),
    ):
        catalog = settled(folder)
        change()
        catalog.refresh()
        assert ([entry.step for entry in catalog], catalog["qed"].step) == (steps, steps[-1])


def test_a_checkpoint_that_is_saved_right_after_a_refresh_is_found(tmp_path):
    folder = run_with(tmp_path, "step_0.pt")
    catalog = Catalog().with_first([folder])
    for step in range(1, 20):
        os.link(folder / "step_0.pt", folder / f"step_{step}.pt")
        catalog.refresh()
        assert catalog["qed"] is catalog[f"qed@{step}"]


def test_the_runs_id_follows_the_file_that_is_saved_again(tmp_path):
    folder = run_with(tmp_path, "a.pt", "b.pt")
    catalog = settled(folder)
    (folder / "b.pt").write_bytes(PT)
    catalog.refresh()
    assert catalog["qed"].checkpoint == "b.pt"
    (folder / "terrarium.toml").write_text("checkpoint = 'a.pt'")
    catalog.refresh()
    assert [entry.id for entry in catalog] == ["qed"]
