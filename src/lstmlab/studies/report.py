"""What a study leaves: results.csv, report.md with its figures, and the same in TensorBoard."""

import re
from pathlib import Path

import pandas as pd

from lstmlab.files import replacing, write_text
from lstmlab.studies.charts import draw_part
from lstmlab.studies.folder import REPORT, changed_meanwhile
from lstmlab.studies.form import Claim, Search
from lstmlab.studies.plan import Part, Study, column
from lstmlab.studies.verdicts import SIGNIFICANCE, describe, judge, select, spread, verdict
from lstmlab.tables import write_csv
from lstmlab.tasks.base import as_code_block
from lstmlab.training.logger import RunLogger

_METHOD = (
    "Scores are mean ± standard deviation over trials. A bound must be met by every trial. Conditions are compared by "
    f"Welch's one-sided test at {SIGNIFICANCE:.0%}; a claim of no difference says only that this test found none, at "
    f"{SIGNIFICANCE:.0%} divided by the number of its comparisons."
)
_SMOKE = "This is a smoke run. Its scores mean nothing, so no claim is judged."
_SCORES_SHOWN = 4  # when neither claims nor figures name any


def write_report(study: Study, results: list[pd.DataFrame], folder: Path) -> list[str]:
    """Takes each part's results, and returns the lines that sum the report up."""
    with replacing(folder / "results.csv") as scratch:
        write_csv(_joined(results), scratch)
    question = study.headline and f"Under test: {_plain(study.headline)}"  # which the verdicts may refute
    blocks, summary = [f"# {_plain(study.name)}", question, _SMOKE if study.smoke else _METHOD], []
    if warning := changed_meanwhile(study, folder):
        blocks.append(_plain(warning))
        summary.append(warning)
    board = RunLogger(folder, first_step=0)
    try:
        for part, table in zip(study.parts, results, strict=True):
            kept = table[table["kept"]] if part.search else table
            scores = _main_scores(part, table)
            blocks += [f"## {_plain(part.name)}"] if len(results) > 1 else []
            for claim in part.claims:
                findings = judge(claim, [condition.labels for condition in part.conditions], kept)
                word = "undecided" if study.smoke else verdict(findings)
                summary.append(f"{word:13}  {claim.text}")
                blocks += [f"**{word.capitalize()}.** {_plain(claim.text)} ({_plain(_test(claim))})"]
                blocks += ["\n".join(f"- {_plain(finding.evidence)}" for finding in findings)]
            for name, pixels in draw_part(part, table, kept, scores[0], folder).items():
                board.experiment.add_image(name.removesuffix(".png"), pixels, 0, dataformats="HWC")
                blocks.append(f"![{_plain(name.removesuffix('.png'))}](figures/{name})")
            blocks.append(_table(part, kept, scores))
            notes = [*(_best(part, part.search, kept, folder) if part.search else []), *_mishaps(table)]
            blocks += map(_plain, notes)
            summary += notes if part.claims else [*_score_lines(part, kept, scores[0]), *notes]
        text = "\n\n".join(filter(None, blocks)) + "\n"
        board.experiment.add_text("report", as_code_block(text), 0)
    finally:
        board.finalize("success")
    write_text(folder / REPORT, text)  # last, so that it marks a finished study
    return summary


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
    return re.sub(r"([\\`*\[\]<>|&]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))
