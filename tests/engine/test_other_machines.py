"""GPUs and Windows, played by stand-ins that answer as torch and CPython do there."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

from engines import (
    Catalog,
    CatalogEntry,
    LoadOptions,
    ModelPool,
    NotEnoughMemoryError,
    UnsupportedError,
    load,
    load_entry,
)
from engines.compiler.derive import derive
from engines.foreign import compiling
from engines.machine import switch_threads_often
from tests.support.compiled import save_model
from tests.support.models import GOLDEN, greedy, ids_of, save_transformers_model

CPU = torch.device("cpu")
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


class Gpu(TorchFunctionMode):
    """On the thread that enters it, what is sent to CUDA stays on the CPU and counts against `memory`."""

    def __init__(self):
        super().__init__()
        self.memory, self.major, self.fault = 1 << 30, 8, None
        self.peak, self._held = 0, []

    def used(self, device=None):
        return sum(size for storage, size in self._held if not storage.expired())

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if function is torch.device or function is torch._C._nn._parse_to:
            return function(*arguments, **keywords)
        if not any(map(_is_cuda, (*arguments, *keywords.values()))):
            return function(*arguments, **keywords)
        if self.fault:
            raise RuntimeError(self.fault)
        result = function(*map(_on_cpu, arguments), **{name: _on_cpu(each) for name, each in keywords.items()})
        if any(storage == StorageWeakRef(result.untyped_storage()) for storage, _ in self._held):
            return result
        if self.used() + result.nbytes > self.memory:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB.")
        result = result.clone()
        self._held.append((StorageWeakRef(result.untyped_storage()), result.nbytes))
        self.peak = max(self.peak, self.used())
        return result

    def load(self, *arguments):
        with self:
            return load_entry(*arguments)


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _on_cpu(value):
    return CPU if _is_cuda(value) else value


@pytest.fixture
def gpu(monkeypatch):
    """`is_bf16_supported` stays torch's own, and reads the compute capability from here."""
    gpu = Gpu()
    answers = {
        "is_available": lambda: True,
        "device": nullcontext,
        "current_device": lambda: 0,
        "get_device_properties": lambda device: SimpleNamespace(major=gpu.major),
        "mem_get_info": lambda device: (gpu.memory - gpu.used(), gpu.memory),
        "memory_reserved": gpu.used,
        "memory_allocated": gpu.used,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr("engines.backends.FIXED_STEP_DEVICES", set())  # graphs need a real GPU
    # The compiler turns function modes off while it records.
    monkeypatch.setattr(compiling, "derive", lambda subject, report: derive(replace(subject, device=CPU), report))
    return gpu


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A folder for each way to load."""
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in ("family", "transformers", "own")}
    save_transformers_model(folders["family"], "llama")
    save_transformers_model(folders["transformers"], "olmo")
    save_model(folders["own"], "Attention()")
    return folders | {"compiled": folders["own"]}


KINDS = "family", "transformers", "own", "compiled"


@pytest.mark.parametrize("kind", KINDS)
def test_auto_passes_over_a_gpu_that_torch_has_no_kernels_for(gpu, sources, kind, caplog):
    gpu.fault = f"{NO_KERNEL}\nCUDA kernel errors might be asynchronously reported at some other API call"
    with gpu:
        engine = load(sources[kind], backend="torch", trust_code=True, compile=kind == "compiled")
    [note] = [note for note in engine.info.notes if NO_KERNEL in note]
    assert (engine.info.device, note.endswith("runs on the CPU."), note in caplog.messages) == ("cpu", True, True)
    assert ids_of(engine.stream([1, 2, 3], greedy(2)))


def test_such_a_gpu_is_refused_if_it_was_asked_for(gpu):
    gpu.fault = NO_KERNEL
    with gpu, pytest.raises(UnsupportedError, match="no kernel image"):
        load(GOLDEN / "qed", device="cuda")


def test_a_gpu_that_is_only_full_is_not_passed_over(gpu):
    gpu.memory = 0
    with gpu, pytest.raises(NotEnoughMemoryError):
        load(GOLDEN / "qed")


@pytest.mark.parametrize(
    ("kind", "major", "precision"),
    [*((kind, 7, "float32") for kind in KINDS), ("family", 8, "bfloat16"), ("transformers", 8, "bfloat16")],
)
def test_auto_is_bfloat16_only_where_the_gpu_has_it(gpu, sources, kind, major, precision):
    gpu.major = major  # a T4 is 7.5
    with gpu:
        info = load(sources[kind], trust_code=True, compile=kind == "compiled").info
    assert (info.device, info.precision, info.compiled) == ("cuda", precision, kind == "compiled")


def pool_on(gpu, sources, kind):
    catalog = Catalog(CatalogEntry(name, name, str(sources[kind]), trusted=True) for name in "ab")
    options = LoadOptions(precision="float32", cache_memory=50_000, compile=kind == "compiled")
    return ModelPool(catalog, options, loader=gpu.load)


def use(pool, name):
    with pool.lease(name) as lease:
        return lease.engine().info.device


@pytest.mark.parametrize("kind", KINDS)
def test_an_idle_model_is_unloaded_for_the_gpus_memory(gpu, sources, kind):
    pool = pool_on(gpu, sources, kind)
    use(pool, "a")
    assert pool.info("a").compiled == (kind == "compiled")
    gpu.memory = max(gpu.peak, pool.status("a").reserved_bytes) + gpu.used() // 4
    assert (use(pool, "b"), pool.loaded()) == ("cuda", ["b"])
    gpu.memory *= 10
    assert (use(pool, "a"), pool.loaded()) == ("cuda", ["b", "a"])


def test_a_default_kv_cache_shrinks_to_fit_the_gpu(gpu, tmp_path):
    save_transformers_model(tmp_path, "llama", max_position_embeddings=8192)
    gpu.memory = 1_000_000
    with ModelPool(Catalog([CatalogEntry("a", "a", str(tmp_path))]), loader=gpu.load).lease("a") as lease:
        info = lease.engine().info
    assert info.notes[-1].startswith(f"The GPU's memory holds {info.context_length:,} of the 8,192 tokens")


def test_a_model_that_is_larger_than_the_gpu_unloads_no_other(gpu, sources):
    pool = pool_on(gpu, sources, "family")
    use(pool, "a")
    gpu.memory = gpu.used() + 100
    with pytest.raises(NotEnoughMemoryError, match="but the GPU has"):
        use(pool, "b")
    assert pool.loaded() == ["a"]


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("[enforce fail at alloc_cpu.cpp:114] data. DefaultCPUAllocator: not enough memory: you tried to"),
        OSError("[WinError 1455] 页面文件太小，无法完成操作。"),
        OSError("The paging file is too small for this operation to complete. (os error 1455)"),
        RuntimeError("Couldn't open shared file mapping: <torch_14808_1591070686>, error code: <1455>"),
    ],
    ids=["torch's allocator", "Python", "safetensors", "torch's mmap"],
)
def test_windows_running_out_of_memory_is_not_blamed_on_the_file(error, monkeypatch):
    def fail(*arguments, **keywords):
        raise error

    monkeypatch.setattr(torch, "load", fail)
    with pytest.raises(NotEnoughMemoryError, match="Memory ran out"):
        load(GOLDEN / "qed")


@pytest.mark.parametrize(("platform", "microseconds"), [("win32", 1000), ("linux", 500)])
def test_the_switch_interval_is_one_that_the_system_can_wait(platform, microseconds):
    """On Windows, CPython's `PyCOND_TIMEDWAIT` waits for `microseconds / 1000` whole milliseconds."""
    before = sys.getswitchinterval()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "platform", platform)
            switch_threads_often()
        assert round(sys.getswitchinterval() * 1e6) == microseconds
    finally:
        sys.setswitchinterval(before)
