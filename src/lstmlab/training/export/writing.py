"""From a run to an ONNX file, which is written only once onnxruntime has given the model's own answers with it."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnxruntime
import torch

from lstmlab.errors import UserError
from lstmlab.files import replacing
from lstmlab.training.export.graphs import Graph, graph_of
from lstmlab.training.loading import Run

_OPSET = 20
_TOLERANCE = 1e-3  # of an output's largest value


def export(run: Run, path: Path) -> str:
    """Returns a description of the file's inputs and outputs."""
    graph = graph_of(run)
    content = convert(graph)
    session = _checked(graph, content)
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    ports = [("input", port) for port in session.get_inputs()] + [("output", port) for port in session.get_outputs()]
    lines = [f"{role:7}{p.name:14}{p.type[7:-1]:7}[{', '.join(map(str, p.shape))}]" for role, p in ports]
    return "\n".join([*lines, f"Wrote {path} ({len(content) / 1000:,.0f} kB), checked in onnxruntime."])


def convert(graph: Graph) -> bytes:
    free = tuple({0: "batch"} | ({1: "steps"} if name in graph.any_length else {}) for name in graph.inputs)
    try:
        with _quiet(), torch.no_grad():
            program = torch.onnx.export(
                graph.eval(),
                tuple(graph.inputs.values()),
                input_names=list(graph.inputs),
                output_names=graph.outputs,
                dynamic_shapes=(free,),
                opset_version=_OPSET,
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
    program.model.metadata_props.update({k: json.dumps(v, ensure_ascii=False) for k, v in graph.metadata.items()})
    return program.model_proto.SerializeToString()


@torch.no_grad()
def _checked(graph: Graph, content: bytes) -> onnxruntime.InferenceSession:
    """On another batch size than the one that was traced."""
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    inputs = {name: torch.cat([example, example[:1]]) for name, example in graph.inputs.items()}
    answers = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    for name, theirs, ours in zip(graph.outputs, answers, graph(*inputs.values()), strict=True):
        miss = (torch.from_numpy(theirs) - ours).abs().max()
        if not miss <= _TOLERANCE * ours.abs().max():
            raise UserError(
                f"In onnxruntime the {name} would be off by {miss:.3g}, so nothing was written. Check that the "
                "network is not random in evaluation mode."
            )
    return session


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, which a user can do nothing about."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
