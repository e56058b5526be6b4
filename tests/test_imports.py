import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

FROZEN_SINCE_START = """
import atexit, gc, sys
start = gc.get_freeze_count()
atexit.register(lambda: print(gc.isenabled(), gc.get_freeze_count() > start))
"""
AS_LIBRARY = "import lstmlab; lstmlab.read_table"
AS_PROGRAM = """
import lstmlab.cli.list, lstmlab.cli.main
lstmlab.cli.list.run = lambda args: lstmlab.read_table
sys.argv = ["lstmlab", "list"]
lstmlab.cli.main.program()
"""


@pytest.mark.parametrize(("use", "frozen"), [(AS_LIBRARY, False), (AS_PROGRAM, True)], ids=["library", "program"])
def test_only_the_program_hides_objects_from_the_garbage_collector(use, frozen):
    printed = subprocess.check_output([sys.executable, "-c", FROZEN_SINCE_START + use], text=True)
    assert printed.split() == ["True", str(frozen)]


@pytest.mark.skipif(not version("torchmetrics").startswith("1.9."), reason="other releases are imported whole")
def test_predict_imports_only_what_it_needs_and_torchmetrics_is_whole_on_demand(tmp_path):
    (tmp_path / "rows.csv").write_text("sine\n" + "0.5\n0.25\n" * 30)
    script = f"""
import sys
from lstmlab.cli.main import main, own_process
own_process()
assert main(["predict", {str(Path(__file__).parent / "stored" / "sine")!r}, "rows.csv"]) == 0
assert not (extra := {{"scipy", "sklearn", "torchvision", "tensorboard", "jsonargparse"}} & set(sys.modules)), extra
from torchmetrics.classification import BinaryAccuracy
from torchmetrics import Accuracy, Metric
assert isinstance(Accuracy("binary"), BinaryAccuracy) and issubclass(BinaryAccuracy, Metric)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
