"""Measures a process's resources and tunes its settings. Only the CLI tunes them; an import never does."""

import contextlib
import ctypes
import gc
import importlib.util
import math
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from paceline.telemetry import disable_telemetry

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_RETAINED_HEAP_BYTES = 256 << 20
_COMPILED_MODULES = (
    "numpy.random",
    "pyarrow.compute",
    "pyarrow.csv",
    "safetensors",
    "csv",
    "queue",
    "unicodedata",
)
"""Reading a file imports these. Libraries load one at a time, so they would have to wait for torch's."""
_GPU_LIBRARY = re.compile(r"libtorch_(cuda|hip|xpu)")
_tuned = False
MAX_THREADS = 4
"""More threads than this would only wait for the GIL."""
_POOL = "paceline-map"

T = TypeVar("T")
U = TypeVar("U")


def is_tuned() -> bool:
    """Return whether this is the CLI's process, with no host program whose settings must be kept."""
    return _tuned


def tune_process() -> None:
    """Set the process-wide allocator, thread and garbage collector options that suit the CLI."""
    global _tuned
    _tuned = True
    disable_telemetry()
    # glibc would hand each large tensor back to the kernel, and page-fault it in again in the next step.
    with contextlib.suppress(OSError, AttributeError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_THRESHOLD, _RETAINED_HEAP_BYTES // 4)
        libc.mallopt(_M_TRIM_THRESHOLD, _RETAINED_HEAP_BYTES)
    # NumPy's idle BLAS threads would spin on the cores that torch is using.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # By default a waiting thread spins for milliseconds. When another program wants one of the cores, that
    # makes training ten times slower instead of twice. Even 10,000 spins make it four times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "1500")
    # Both slow the start: the collector walks each new module many times, and pydantic reads every package's
    # metadata in search of plugins.
    gc.set_threshold(20_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or torch's profiler announces itself


def map_in_threads(work: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
    """Start NumPy work on the cores, and yield its results. Within such work, it maps in place."""
    from concurrent.futures import ThreadPoolExecutor

    threads = min(MAX_THREADS, usable_cores(), len(items))
    if threads < 2 or threading.current_thread().name.startswith(_POOL):
        return map(work, items)
    results = (pool := ThreadPoolExecutor(threads, _POOL)).map(work, items)
    pool.shutdown(wait=False)
    return results


def torch_libraries() -> Path | None:
    """Return the folder of torch's shared libraries, without importing it."""
    spec = importlib.util.find_spec("torch")
    folder = Path(spec.origin).with_name("lib") if spec and spec.origin else None
    return folder if folder and folder.is_dir() else None


def preload_torch() -> None:
    """Load torch's shared libraries in a background thread, since Python's import would hold the GIL."""
    if not _tuned or sys.platform != "linux" or "torch" in sys.modules:
        return
    # Other builds choose among several copies of their GPU libraries as they are imported.
    if (folder := torch_libraries()) and not any(map(_GPU_LIBRARY.match, os.listdir(folder))):
        for name in _COMPILED_MODULES:
            importlib.import_module(name)
        load = ctypes.CDLL(None).dlopen

        def load_both() -> None:  # as torch does; where that fails, its import knows what to do
            if load(bytes(folder / "libtorch_global_deps.so"), os.RTLD_NOW | os.RTLD_GLOBAL):
                load(bytes(folder / "libtorch.so"), os.RTLD_NOW)

        threading.Thread(target=load_both, daemon=True).start()


@contextlib.contextmanager
def freeze_imports() -> Iterator[None]:
    """Pause garbage collection during start-up imports, then freeze their objects, which last until exit."""
    # Once torch is imported there may be a finished run's garbage, which must not be kept.
    if is_startup := _tuned and "torch" not in sys.modules:
        gc.disable()
    try:
        yield
    finally:
        if is_startup:
            gc.freeze()
            gc.enable()


def local_processes() -> int:
    """Return the number of training processes that share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the number of cores that the affinity mask and the container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # no such version of cgroups, or no quota
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in files).split())
            if quota > 0:
                cores = min(cores, max(1, quota // period))
    return cores


def usable_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> float:
    """Return the least, in bytes, of the machine's memory, the container's, and what `ulimit -v` leaves."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int((cgroup / name).read_text()))
    with contextlib.suppress(ImportError, OSError):
        import resource

        if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            limits.append(cap - int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize())
    return min(limits)
