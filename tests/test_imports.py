import subprocess
import sys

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
