"""Execution of a file decoder in a subprocess whose memory and CPU time are proportional to the file's size.

A few kilobytes of ZIP, PDF or image data can expand to gigabytes, in native code that no thread can interrupt.
"""

import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Concatenate

from tools.errors import ToolError
from tools.files.slots import SlotPool

BASE_MEMORY_BYTES = 100_000_000
MEMORY_BYTES_PER_FILE_BYTE = 100
MAX_MEMORY_BYTES = 1_500_000_000
# The address space of the libraries that a decoder imports, in addition to its memory limit.
LIBRARY_MEMORY_BYTES = 60_000_000
BASE_CPU_SECONDS = CPU_SECONDS_PER_MEGABYTE = 5
TIMEOUT_SECONDS = 45
# Imports in `tools` are lazy in the subprocess, because `tools/__init__.py` would otherwise triple its start time.
BOOTSTRAP_CODE = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
sys.set_lazy_imports_filter(lambda importer, *_: str(importer).partition(".")[0] == "tools")
sys.set_lazy_imports("all")
from {__name__} import serve_request
serve_request()
"""

_decoder_slots = SlotPool(slot_count=4, timeout_seconds=20)


def compute_memory_limit(file_size: int, base_memory_bytes: int) -> int:
    return min(MAX_MEMORY_BYTES, base_memory_bytes + MEMORY_BYTES_PER_FILE_BYTE * file_size)


def run_decoder[T](
    decoder: Callable[Concatenate[str, bytes, ...], T],
    name: str,
    data: bytes,
    *arguments: object,
    base_memory_bytes: int = BASE_MEMORY_BYTES,
) -> T:
    """Return `decoder(name, data, *arguments)` from a subprocess. Raise ToolError if it exceeds a limit."""
    memory_bytes = compute_memory_limit(len(data), base_memory_bytes)
    cpu_seconds = min(TIMEOUT_SECONDS, BASE_CPU_SECONDS + CPU_SECONDS_PER_MEGABYTE * len(data) // 10**6)
    with _decoder_slots.acquire_slot(name):
        try:
            process = subprocess.run(
                [sys.executable, "-P", "-c", BOOTSTRAP_CODE],
                input=pickle.dumps((memory_bytes, cpu_seconds, decoder, (name, data, *arguments))),
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise ToolError(f"Reading {name} timed out after {TIMEOUT_SECONDS} seconds.") from None
    if process.returncode:
        # A failed allocation aborts native code, which cannot be distinguished from a crash on a corrupt file.
        limit = (
            f"{cpu_seconds} seconds of CPU time"
            if process.returncode == -signal.SIGXCPU
            else f"{memory_bytes // 10**6:,} MB of memory"
        )
        raise ToolError(f"{name} is damaged or too large: decoding a file of {len(data):,} bytes may take {limit}.")
    if isinstance(result := pickle.loads(process.stdout), ToolError):
        raise result
    return result


def serve_request() -> None:
    """Execute the request from `run_decoder` on standard input, and write the result to standard output."""
    memory_bytes, cpu_seconds, decoder, arguments = pickle.load(sys.stdin.buffer)
    for resource_id, limit in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, cpu_seconds),
        (resource.RLIMIT_AS, _get_address_space_bytes() + LIBRARY_MEMORY_BYTES + memory_bytes),
    ):
        with suppress(ValueError):  # the hard limit is already lower, or this is macOS, which has no RLIMIT_AS
            resource.setrlimit(resource_id, (limit, resource.getrlimit(resource_id)[1]))
    try:
        result = decoder(*arguments)
    except ToolError as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)


def _get_address_space_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    except OSError:
        return 0
