import gc
import os
import shlex
from multiprocessing import forkserver
from types import SimpleNamespace

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")
if "cuda" not in os.environ.get("LSTMLAB_TEST_DEVICES", ""):  # the tests expect a CPU's results; see `make gpu-check`
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"

# What a run imports as it goes. Without it, each of some hundred forked processes would import these for itself.
PRELOADED = ["jsonargparse", "sklearn.datasets", "sklearn.metrics", "torch._dynamo", "torchmetrics.functional"]
PRELOADED += ["lstmlab.figures", "matplotlib.backends.backend_agg", "lstmlab.nn.compiler.cpu.kernels", "pytest"]


@pytest.fixture(scope="session", autouse=True)
def _cheap_garbage_collection():
    """Searching all of torch's objects again and again would take a tenth of the time."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _imports_paid_once():
    """A process has one fork server, which studies, data loaders and `processes.start` share, whichever comes first."""
    preload = forkserver.set_forkserver_preload
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forkserver, "set_forkserver_preload", lambda names: preload([*names, *PRELOADED]))
        forkserver.set_forkserver_preload(["lstmlab.studies.preload"])
        yield


@pytest.fixture(scope="session", autouse=True)
def _private_state(tmp_path_factory):
    """Keep the record of trusted runs out of the user's own folders."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs an lstmlab command line in an empty working folder, checks its exit status, and returns what it printed."""
    from lstmlab.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "nothing")  # so that sys.path is restored afterwards

    def run(line, status=0):
        capsys.readouterr()
        code = main(shlex.split(line))
        printed = capsys.readouterr()
        assert code == status, printed.err
        return SimpleNamespace(out=printed.out, err=printed.err)

    return run
