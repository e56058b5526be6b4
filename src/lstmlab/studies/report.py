"""What a study leaves: results.csv, report.md with its figures, and the same as one run in TensorBoard."""

import html
import re
from dataclasses import dataclass
from pathlib import Path
from textwrap import fill

import numpy as np
import pandas as pd
from torch.utils.tensorboard import SummaryWriter

from lstmlab.files import replacing, write_text
from lstmlab.studies.figures import draw_part
from lstmlab.studies.folder import REPORT, changed_meanwhile
from lstmlab.studies.plan import Claim, Part, Plan, Search, column
from lstmlab.studies.verdicts import SIGNIFICANCE, describe, judge, select, spread, verdict
from lstmlab.tables import write_csv

_METHOD = (
    "Scores are mean ± standard deviation over trials. A bound must be met by every trial. Conditions are compared by "
    f"Welch's one-sided test at {SIGNIFICANCE:.0%}; a claim of no difference says only that this test found none, at "
    f"{SIGNIFICANCE:.0%} divided by the number of its comparisons."
)
_SMOKE = "This is a smoke run. Its scores mean nothing, so no claim is judged."
_SCORES_SHOWN = 4  # when neither claims nor figures name any
_MARGIN = " " * len("does not hold  ")
_LINE_WIDTH = 110


@dataclass(frozen=True, repr=False)
class Study:
    """A finished study.

    Attributes:
        path: Its folder, which holds report.md.
        results: A row for each trial, as in results.csv.
        verdicts: A row for each claim: `part, claim, verdict, evidence, why`.
        summary: What the command prints at the end.
    """

    path: Path
    results: pd.DataFrame
    verdicts: pd.DataFrame
    summary: str

    def __repr__(self) -> str:
        return self.summary


def write_report(plan: Plan, results: list[pd.DataFrame], folder: Path) -> Study:
    """Judge the claims by each part's results, and write everything down."""
    joined = _joined(results)
    with replacing(folder / "results.csv") as scratch:
        write_csv(joined, scratch)
    question = plan.headline and f"Under test: {_plain(plan.headline)}"  # which the verdicts may refute
    warning = changed_meanwhile(plan, folder)
    blocks = [f"# {_plain(plan.name)}", question, _SMOKE if plan.smoke else _METHOD, _plain(warning)]
    summary, verdicts = [warning], []
    figures: dict[str, np.ndarray] = {}
    for part, table in zip(plan.parts, results, strict=True):
        kept = table[table["kept"]] if part.search else table
        scores = _main_scores(part, table)
        blocks += [f"## {_plain(part.name)}"] if len(results) > 1 else []
        for claim in part.claims:
            findings = judge(claim, [condition.labels for condition in part.conditions], kept)
            word = "undecided" if plan.smoke else verdict(findings)
            against = [finding.evidence for finding in findings if finding.holds is False and not plan.smoke]
            why = claim.why if against else ""
            verdicts.append((part.name, claim.text, word, "\n".join(finding.evidence for finding in findings), why))
            summary += [f"{word:{len(_MARGIN)}}{claim.text}", *map(_indented, [*against, why])]
            blocks += [f"**{word.capitalize()}.** {_plain(claim.text)} ({_plain(_test(claim))})"]
            blocks += ["\n".join(f"- {_plain(finding.evidence)}" for finding in findings), _plain(why)]
        drawn = draw_part(part, table, kept, scores[0], folder)
        figures |= drawn
        blocks += [f"![{_plain(name)}](figures/{name}.png)" for name in drawn]
        notes = [*(_best(part, part.search, kept, folder) if part.search else []), *_mishaps(table)]
        blocks += [_table(part, kept, scores), *map(_plain, notes)]
        summary += notes if part.claims else [*_score_lines(part, kept, scores[0]), *notes]

    with SummaryWriter(str(folder), purge_step=0) as writer:  # tags with one prefix are shown as one group
        words = [block for block in blocks if block and not block.startswith("![")]
        writer.add_text(f"{plan.name}/report", "\n\n".join(words), 0)
        for name, pixels in figures.items():
            writer.add_image(f"{plan.name}/{name}", pixels, 0, dataformats="HWC")
    write_text(folder / REPORT, "\n\n".join(filter(None, blocks)) + "\n")  # last, so that it marks a finished study
    judged = pd.DataFrame(verdicts, columns=["part", "claim", "verdict", "evidence", "why"])
    return Study(folder, joined, judged, "\n".join([*filter(None, summary), f"Report: {folder / REPORT}"]))


def _indented(text: str) -> str:
    return fill(text, _LINE_WIDTH, initial_indent=_MARGIN, subsequent_indent=_MARGIN)


def _joined(results: list[pd.DataFrame]) -> pd.DataFrame:
    """What names a trial comes first, then its scores, then where it is."""
    table = pd.concat(results, ignore_index=True)
    labels = dict.fromkeys(name for part in results for name in part.columns[: part.columns.get_loc("seed")])
    first, last = [*labels, "seed", "status"], ["seconds", "folder", "problem"]
    return table[[*first, *(name for name in table if name not in first + last), *last]]


def _main_scores(part: Part, results: pd.DataFrame) -> list[str]:
    measured = [name for name in results.select_dtypes("float") if name not in ("seconds", "model/parameters")]
    named = [claim.score for claim in part.claims] + [y for chart in part.charts.values() for y in chart.ys]
    wanted = [name for name in named if name in measured and not name.startswith("importance/")]
    tested = [name for name in measured if name.startswith("test")]
    wanted = wanted or (tested or [name for name in measured if name != "diverged"])[:_SCORES_SHOWN] or ["diverged"]
    return list(dict.fromkeys([*wanted, *([part.search.score] if part.search else [])]))


def _test(claim: Claim) -> str:
    other = describe(claim.other) if isinstance(claim.other, dict) else f"{claim.other:g}"
    return f"{claim.score} {claim.relation.replace('_', ' ')} {other}{', on a log scale' if claim.log else ''}"


def _table(part: Part, results: pd.DataFrame, scores: list[str]) -> str:
    shown = [name for name in dict.fromkeys(["model/parameters", *scores]) if name in results]
    rows = [[*part.axes, "trials", *(name.removeprefix("model/") for name in shown)]]
    for condition in part.conditions:
        own = select(results, condition.labels)
        rows.append([*map(str, condition.labels.values()), str(len(own)), *(spread(own[name]) for name in shown)])
    header, *lines = ("| " + " | ".join(map(_plain, row)) + " |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *lines])


def _score_lines(part: Part, results: pd.DataFrame, score: str) -> list[str]:
    return [f"{describe(c.labels)}: {score} {spread(select(results, c.labels)[score])}" for c in part.conditions]


def _best(part: Part, search: Search, kept: pd.DataFrame, folder: Path) -> list[str]:
    lines = [f"The best {min(search.keep, search.trials)} of {search.trials} draws stand for each condition."]
    if kept.empty:
        return []
    means = kept.groupby([*part.axes, "draw"], sort=False)[search.score].transform("mean")
    best = kept.loc[(search.sign * means).idxmin()]
    names = [*part.axes, *map(column, search.space)]
    settings = describe({name: f"{best[name]:.3g}" if isinstance(best[name], float) else best[name] for name in names})
    lines.append(f"Best by {search.score}: {settings}, in {folder / best['folder']}")
    if shares := {name.partition("/")[2]: f"{best[name]:.2f}" for name in kept if name.startswith("importance/")}:
        lines.append(f"Importance: {describe(dict(shares))}")
    return lines


def _mishaps(results: pd.DataFrame) -> list[str]:
    lines = []
    for status in ("diverged", "failed"):
        if len(rows := results[results["status"] == status]):
            cause = f": {rows['problem'].iloc[0]}" if status == "failed" else "."
            lines.append(f"{len(rows)} of {len(results)} trials {status}, the first in {rows['folder'].iloc[0]}{cause}")
    return lines


def _plain(text: str) -> str:
    """Markdown that shows the text as it is, on one line."""
    return re.sub(r"([\\`*\[\]|]|(?<!\w)_|_(?!\w))", r"\\\1", html.escape(" ".join(text.split()), quote=False))
