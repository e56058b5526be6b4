"""`lstmlab inspect`: figures of what a trained network holds, each with a line on what its own numbers show."""

from textwrap import fill

import torch
from matplotlib.figure import Figure

from lstmlab.analysis.inspection.capture import capture, has_kernels, is_recurrent
from lstmlab.analysis.inspection.kernels import kernel_figures
from lstmlab.analysis.inspection.recurrent import measure_memory, memory_figures, units_table
from lstmlab.errors import UserError
from lstmlab.figures import house_style
from lstmlab.tasks.base import Report
from lstmlab.training.folder import RunFolder
from lstmlab.training.loading import Run
from lstmlab.training.logger import RunLogger
from lstmlab.training.training import save_report

_COLUMNS, _CHARACTERS_AN_INCH = 110, 14  # where a line of the summary, and of a caption, is broken


def inspect(run: Run) -> Report:
    """Write the figures, the table of units and the summary into the run folder and TensorBoard, and return them."""
    nothing = UserError(f"{run.path} uses neither a recurrent layer nor a 2-D convolution, so has nothing to inspect.")
    if not (has_kernels(run.model) or any(map(is_recurrent, run.model.modules()))):
        raise nothing
    caught, report, sections = capture(run.model, run.data() if run.settings.get("data") else None), Report(), []
    for name, batch in caught.sequences.items():
        prefix, memories = f"{name}_" if len(caught.sequences) > 1 else "", measure_memory(batch)
        heading = (
            f"{name}: {type(batch.layer.cell).__name__} with {batch.layer.hidden_size} units a layer, "
            f"on {len(batch.lengths)} sequences of up to {len(batch.x)} steps"
        )
        sections.append(_add(report, heading, memory_figures(batch, memories, caught.info[name]), prefix))
        report.tables[f"{prefix}units"] = units_table(memories)
    if caught.network is not None:
        images = torch.cat(caught.images)
        figures = kernel_figures(caught.network, images, run.facts.get("dark_background", False))
        sections.append(_add(report, f"{type(caught.network).__name__}, on {len(images):,} images", figures))
    if not sections:
        raise nothing
    report.texts["inspection"] = "\n\n".join(sections)

    folder = RunFolder(run.path)
    with folder.locked():
        logger = RunLogger(folder.path)
        save_report(report, folder, logger, 0)
        logger.finalize("success")
    return report


@house_style()
def _add(report: Report, heading: str, figures: dict[str, tuple[Figure, str]], prefix: str = "") -> str:
    """Adds the figures to the report, each with its caption under it, and returns their section of the summary."""
    lines = [heading]
    for name, (figure, caption) in figures.items():
        width, height = figure.get_size_inches()
        text = "\n".join(fill(line, int(_CHARACTERS_AN_INCH * width)) for line in caption.splitlines())
        figure.set_figheight(height + 0.17 * len(text.splitlines()))
        figure.supxlabel(text, x=0.01, ha="left", size=9)
        report.figures[prefix + name] = figure
        lines.append(f"  {prefix}{name}.png")
        lines += [
            fill(line, _COLUMNS, initial_indent=" " * 4, subsequent_indent=" " * 4) for line in caption.splitlines()
        ]
    return "\n".join(lines)
