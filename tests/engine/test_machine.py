"""Threads and memory follow the container, not its host."""

import os

import psutil
import pytest

from engines.machine import compute_threads, total_memory


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(16)), raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 16)
    for name in ("TERRARIUM_THREADS", "CPU_CORES"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 16),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
        ({}, 16),
    ],
)
def test_threads_follow_the_cpu_quota(files, threads, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert compute_threads(tmp_path) == threads


def test_a_space_and_the_host_can_say_how_many(tmp_path, monkeypatch):
    monkeypatch.setenv("CPU_CORES", "2")
    assert compute_threads(tmp_path) == 2
    monkeypatch.setenv("TERRARIUM_THREADS", "5")
    assert compute_threads(tmp_path) == 5


def test_memory_follows_the_containers_limit(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    assert total_memory(tmp_path) == psutil.virtual_memory().total
    (tmp_path / "memory.max").write_text("1000000\n")
    assert total_memory(tmp_path) == 1_000_000
