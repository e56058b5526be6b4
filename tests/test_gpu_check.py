from importlib import import_module
from pathlib import Path

import pytest
import torch


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return import_module("gpu_check")


def test_without_a_gpu_it_says_so(script, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="2"):
        script.main([])
    assert "needs a CUDA GPU" in capsys.readouterr().err


def test_the_tests_that_it_names_exist(script):
    for path in [path for paths in script.TESTS.values() for path in paths]:
        file, _, function = path.partition("::")
        assert f"def {function}" in (Path(__file__).parents[1] / file).read_text()


def test_a_failed_part_fails_the_check_and_the_rest_still_run(script, monkeypatch, capsys):
    monkeypatch.setattr(script, "run_tests", lambda paths, rehearse: paths != script.TESTS["conformance"])
    assert script.main(["--rehearse", "--cells", "lstm"]) == 1
    printed = capsys.readouterr().out
    assert all(row in printed for row in ["| conformance | FAILED", "| experiments | passed", "| lstm | 2, 3, 4, 4, 1"])


def test_the_targets(script):
    assert script.missed_targets(256, over_eager=10, over_cudnn=0.7) == []
    assert script.missed_targets(128, over_eager=10, over_cudnn=0.7) == ["ahead of cuDNN"]
    assert script.missed_targets(256, over_eager=9, over_cudnn=0.6) == ["10 times the loop", "within 1.5 of cuDNN"]
