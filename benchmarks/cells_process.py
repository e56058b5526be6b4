"""Measures, in a process of its own, the time to a first gradient and the memory of three. Run by cells.py."""

import json
import re
import sys
import time
from pathlib import Path

import torch


def peak_megabytes():
    """Linux only. getrusage would not do: a child inherits its parent's peak."""
    status = Path("/proc/self/status")
    return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1024 if status.exists() else float("nan")


if __name__ == "__main__":
    name, (batch, steps, inputs, width, layers) = sys.argv[1], map(int, sys.argv[2:])
    x = torch.randn(steps, batch, inputs)
    before, start = peak_megabytes(), time.perf_counter()
    if name == "nn.LSTM":
        module = torch.nn.LSTM(inputs, width, layers)
    else:
        from lstmlab import Recurrent

        module = Recurrent(name, inputs, width, layers, backend="fused")
    times = []
    for _ in range(3):
        module(x)[0].sum().backward()
        times.append(time.perf_counter() - start)
    print(json.dumps({"seconds": times[0], "megabytes": peak_megabytes() - before}))
