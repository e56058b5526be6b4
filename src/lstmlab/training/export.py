"""Writes a run as an ONNX file, after checking that onnxruntime gives the model's own answers with it."""

from __future__ import annotations  # `inspect.signature` would evaluate names that only type checkers see

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from lstmlab.errors import UserError
from lstmlab.files import replacing
from lstmlab.tasks.base import ExportSpec

if TYPE_CHECKING:
    from lstmlab.training.loading import Run

_OPSET = 20
_TOLERANCE = 1e-3  # of an output's largest value: above the rounding of float32 over a long loop, below any real fault


def export(run: Run, output: str | Path | None = None) -> Path:
    """Write the run's model to `output`, by default model.onnx in the run folder, and return that path."""
    path = Path(output or run.path / "model.onnx")
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise UserError(f"The output is a file whose name ends in .onnx; got {path}.")
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise UserError(f"Exporting needs {', '.join(missing)}. In lstmlab's folder, run: pip install '.[onnx]'")
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)  # for the example inputs
        method: Any = getattr(run.model, "export_spec", None)
        spec = method and method(run.facts, run.data)
        if spec is None:
            raise UserError(
                f"lstmlab does not know which inputs a {type(run.model).__name__} takes. Give it an `export_spec` "
                "method (see docs/export.md), or call torch.onnx.export on lstmlab.load(RUN).model."
            )
        content = convert(spec)
        _check(spec, content)
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return path


def describe(path: Path) -> str:
    """A line for each input and output of an ONNX file, with its type and shape."""
    session = _session(path.read_bytes())
    ports = [("input", port) for port in session.get_inputs()] + [("output", port) for port in session.get_outputs()]
    return "\n".join(f"{role:7}{p.name:14}{p.type[7:-1]:7}[{', '.join(map(str, p.shape))}]" for role, p in ports)


class _Exported(nn.Module):
    """Holds the spec's weights, and calls its function."""

    def __init__(self, spec: ExportSpec) -> None:
        super().__init__()
        self.module, self.function = spec.module, spec.forward
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(tree_leaves((self.function or self.module)(*inputs)))


def convert(spec: ExportSpec) -> bytes:
    """The content of the ONNX file."""
    free = tuple({0: "batch"} | ({1: "steps"} if name in spec.any_length else {}) for name in spec.inputs)
    try:
        with _quiet(), torch.no_grad():
            program = torch.onnx.export(
                _Exported(spec),
                tuple(spec.inputs.values()),
                input_names=list(spec.inputs),
                output_names=spec.outputs,
                dynamic_shapes=(free,),
                opset_version=_OPSET,
                optimize=False,  # it takes a guard such as `+ 1e-20` for adding zero, and a runtime optimises anyway
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(
            f"This network cannot be written as ONNX: {cause}\nIt may use only operations that ONNX has, and no "
            "Python branch on a tensor's values."
        ) from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces: most of a small file, and they name the exporter's folders
    program.model.metadata_props.update({k: json.dumps(v, ensure_ascii=False) for k, v in spec.metadata.items()})
    return program.model_proto.SerializeToString()


def _check(spec: ExportSpec, content: bytes) -> None:
    """Compares the file's answers with the model's, on another batch size than the one that was traced."""
    inputs = {name: torch.cat([example, example[:1]]) for name, example in spec.inputs.items()}
    answers = _session(content).run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    for name, theirs, ours in zip(spec.outputs, answers, _Exported(spec)(*inputs.values()), strict=True):
        miss = (torch.from_numpy(theirs) - ours).abs().max()
        if not miss <= _TOLERANCE * ours.abs().max():
            raise UserError(
                f"In onnxruntime the {name} would be off by {miss:.3g}, so nothing was written. Check that the "
                "network is not random in evaluation mode."
            )


def _session(content: bytes) -> Any:
    import onnxruntime  # optional

    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences the exporter's warnings about its own internals, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
