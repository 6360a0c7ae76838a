"""Times functions, interleaved, and commands."""

import os
import subprocess
import sys
import tempfile
import time


def measure_min_seconds(functions, repetitions, warm_up=True):
    """Returns the minimum time of each named function over interleaved repetitions."""
    seconds = {name: [] for name in functions}
    for _ in range(warm_up + repetitions):
        for name, function in functions.items():
            start = time.perf_counter()
            function()
            seconds[name].append(time.perf_counter() - start)
    return {name: min(times[warm_up:]) for name, times in seconds.items()}


def measure_command(*arguments):
    """Runs `rhotl` in a new process, and returns its seconds and its peak memory in GB."""
    command = [sys.executable, "-m", "rhotl", *map(str, arguments)]
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"rhotl {arguments[0]} failed:\n{log.read().decode()}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6  # Linux reports kilobytes.
