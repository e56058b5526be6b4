"""Real read-only folders and a real cap on memory, each in a process of its own."""

import os
import random
import sys
from pathlib import Path

import pytest
from processes import confined, obey_permissions, spare_memory
from samples import checkpoint

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's capabilities and /proc")

SINE = "train lstm_sine --config smoke"


def read_only(folder):
    for entry in [Path(folder), *Path(folder).rglob("*")]:
        entry.chmod(0o555)


def one_message(result):
    status, errors = result
    assert status == 2 and errors.startswith("lstmlab: ") and errors.count("\n") == 1, errors
    return errors


def test_a_read_only_run_predicts_and_is_continued_in_a_copy(command):
    command(f"{SINE} --out run")
    Path("sine.csv").write_text("sine\n" + "0.5\n0.25\n" * 30)
    read_only("run")
    assert confined("predict run sine.csv --output next.csv", obey_permissions) == (0, "")
    assert confined("resume run --trainer.max_epochs 2 --out copy", obey_permissions) == (0, "")
    assert (checkpoint("run")["epoch"], checkpoint("copy")["epoch"]) == (0, 1)
    for line in ("resume run", "test run", f"{SINE} --out run/inner", "predict run sine.csv --output run/next.csv"):
        message = one_message(confined(line, obey_permissions))
        assert "Permission denied" in message and "run/" in message and "partial" not in message


def test_a_read_only_kernel_cache_only_costs_time(command):
    Path("cache").mkdir(0o555)
    assert confined(f"{SINE} --out run", obey_permissions, LSTMLAB_CACHE="cache") == (0, "")
    assert Path("run/metrics.json").exists() and not any(Path("cache").iterdir())


@pytest.mark.parametrize(
    "line",
    [
        "forecast {} --target y --horizon 3",
        "train bp_table --data.path {} --data.label y",
        "train lstm_text --data.path {}",
    ],
)
def test_empty_binary_and_huge_files_are_refused_under_a_memory_cap(line, command):
    Path("empty.csv").touch()
    Path("binary.csv").write_bytes(random.Random(0).randbytes(1_000_000))
    Path("huge.csv").write_text("time,y\n")
    os.truncate("huge.csv", 50 * 2**30)  # sparse, so it takes no room
    for file in ("empty.csv", "binary.csv", "huge.csv"):
        assert file in one_message(confined(line.format(file), spare_memory))
    assert not Path("runs").exists()


@pytest.mark.parametrize("flag", ["--model.net.hidden_size 100000", "--data.points 2000000000"])
def test_running_out_of_memory_gives_one_message(flag, command):
    assert "Out of memory" in one_message(confined(f"{SINE} {flag}", spare_memory))
