"""Records functions as CUDA graphs. No other part of the fixed-shape step needs a card."""

import threading
from collections.abc import Callable
from weakref import WeakValueDictionary

import torch

Step = Callable[[], None]
_STREAM_POOL = 32  # torch hands out this many streams in turn
_capturing = threading.Lock()  # torch supports one capture at a time in a process
_owners: WeakValueDictionary[torch.cuda.Stream, "CudaGraphs"] = WeakValueDictionary()


def recorder(device: torch.device) -> Callable[[Step], Step]:
    """Turns a step into its replay, and must be kept for as long as the replays. Without CUDA, a step is its own."""
    return CudaGraphs(device).record if device.type == "cuda" else lambda step: step


class CudaGraphs:
    """One model's graphs. They share a memory pool, which is safe in any order as no step leaves a result in it."""

    def __init__(self, device: torch.device) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        # Destroying a graph frees the cuBLAS workspace of its stream, under any other graph that was captured there.
        # So a model's graphs have a stream to themselves, and all go together.
        self._graphs: list[torch.cuda.CUDAGraph] = []
        with _capturing:
            streams = (torch.cuda.Stream(device) for _ in range(_STREAM_POOL))
            if (stream := next((stream for stream in streams if stream not in _owners), None)) is None:
                raise RuntimeError("other models hold every stream")
            self._stream, _owners[stream] = stream, self

    def record(self, step: Step) -> Step:
        """Runs the step too. This avoids `torch.cuda.graph`, which waits for the whole device, empties the allocator's
        cache under other models, and stays on the side stream if the capture fails.
        """
        graph, main = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._stream.device)
        self._graphs.append(graph)
        self._stream.wait_stream(main)
        with _capturing, torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
            try:
                step()  # libraries make their handles and load their kernels, which a capture forbids
            finally:
                self._stream.synchronize()
            # In the default mode, another thread that loads or steps a model would fail, and spoil this capture.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                step()
            finally:
                graph.capture_end()  # even a spoilt capture lasts until it is ended
        return graph.replay
