"""Reading back what a run logged to TensorBoard."""

from pathlib import Path

import pandas as pd
from tensorboard.backend.event_processing.event_accumulator import SCALARS, EventAccumulator

from lstmlab.errors import unknown


def read_curves(run: Path, names: list[str]) -> pd.DataFrame:
    """A column `step`, and one for each name. A run that logged nothing gives no rows."""
    events = EventAccumulator(str(run), size_guidance={SCALARS: 0}).Reload()  # 0 keeps every point
    logged = events.Tags()[SCALARS]
    for name in names:
        if logged and name not in logged:
            raise unknown("TensorBoard curve", name, logged)
    curves = {name: {event.step: event.value for event in events.Scalars(name)} if logged else {} for name in names}
    return pd.DataFrame(curves, dtype=float).rename_axis("step").reset_index()
