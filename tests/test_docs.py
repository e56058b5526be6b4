"""The commands and snippets that the docs show run, page by page and in order, on made-up files."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples

import lstmlab

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def command_lines(block):
    for line in block.replace("\\\n", " ").splitlines():
        line = re.sub(r"^make (train|study) (?:EXP|NAME)=", r"lstmlab \1 ", line).replace("CONFIG=", "--config ")
        if line.startswith("lstmlab ") and "ddp" not in line:  # several processes have tests of their own
            words = shlex.split(line, comments=True)[1:]
            quick = {"train": "--config smoke", "forecast": "--config smoke", "study": "--config smoke --jobs 1"}
            yield f"{shlex.join(words)} {quick.get(words[0], '')}"


def steps(page):
    """(kind, file name, text) for what can be run."""
    for language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            yield "file", title, text
        elif language == "python":
            yield "python", None, text
        else:
            yield from (("command", None, line) for line in command_lines(text))


def write_files():
    months = pd.date_range("2015-01-01", periods=100, freq="MS", name="Month")
    sales = pd.DataFrame({"Sales": 100 + np.arange(100) + 10 * np.sin(np.arange(100) * np.pi / 6)}, index=months)
    sales[:90].to_csv("sales.csv")
    sales.to_csv("newer.csv")
    sales.rename(columns={"Sales": "Close"}).to_csv("prices.csv")
    samples.labelled_rows().rename(columns={"label": "species"}).to_csv("animals.csv", index=False)
    samples.labelled_sequences().to_csv("gestures.csv", index=False)
    samples.write_image_folder(Path("photos"))
    Path("tinyshakespeare.txt").write_text("ROMEO:\nSome made-up words, and then some more.\n" * 1000)
    return {"frame": sales[:90], "newer": sales}


@pytest.mark.parametrize("page", [p for p in PAGES if p.name != "gpu.md" and any(steps(p))], ids=lambda page: page.name)
def test_a_page_runs(page, command):
    names = {"lstmlab": lstmlab, "__name__": "page"} | write_files()
    for kind, name, text in steps(page):
        if kind == "file":
            Path(name).write_text(text, encoding="utf-8")
        elif kind == "python":
            exec(text, names)
        else:
            if text.split()[1:2] == ["RUN"] and not Path("RUN").exists():
                command("train cnn_digits --config smoke --model.net.widths [4] --out RUN")
            assert not command(text).err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#\s]+)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
