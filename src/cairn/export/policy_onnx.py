"""Traces a `PolicyGraph` into an ONNX model that describes itself. It needs the extra `export`."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version

import torch
from onnxscript import ir

from cairn.core.errors import InputError
from cairn.export.policy_graph import OUTPUT_NAMES, STATE_INPUT, PolicyGraph

OPSET_VERSION = 18
TRACED_BATCH_SIZE = 2  # PyTorch would fix an axis of size 1
USAGE = (
    "One step of a policy. Every input and output has a leading batch axis. Feed the "
    "environment's raw observation, and pass `action` to the environment. `state_in` is zeros at "
    "the start of an episode, and otherwise the `state_out` of the previous step."
)


def serialize_graph(graph: PolicyGraph, metadata: Mapping[str, str]) -> bytes:
    specs = graph.input_specs
    examples = tuple(
        torch.zeros(TRACED_BATCH_SIZE, *spec.shape, dtype=getattr(torch, spec.dtype.name))
        for spec in specs.values()
    )
    batch_axis = {0: torch.export.Dim("batch")}
    try:
        with _silence_exporter():
            program = torch.onnx.export(
                graph.eval().requires_grad_(False),
                examples,
                dynamic_shapes=(tuple(batch_axis for _ in examples),),
                opset_version=OPSET_VERSION,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"PyTorch cannot export this policy: {cause}. Use `load_policy` instead."
        ) from error
    assert program
    model = program.model
    _rename_values(model.graph, [*specs, *OUTPUT_NAMES])
    # The exporter's stack traces hold paths of this machine.
    ir.passes.common.ClearMetadataAndDocStringPass()(model)
    model.producer_name, model.producer_version = "cairn", version("cairn-rl")
    model.doc_string = USAGE
    paths = {name: spec.path for name, spec in specs.items() if spec.path is not None}
    model.metadata_props.update(
        metadata,
        observation_inputs=json.dumps(paths),
        state_inputs=json.dumps({STATE_INPUT: OUTPUT_NAMES[1]}),
    )
    return ir.to_proto(model).SerializeToString()


def _rename_values(graph: ir.Graph, public_names: list[str]) -> None:
    """Number the inner values, since a dict key such as "view" may equal one of their names."""
    inner_values = [*graph.initializers.values()]
    inner_values += [value for node in graph for value in node.outputs]
    for index, value in enumerate(inner_values):
        value.name = f"/{index}"
    for value, name in zip([*graph.inputs, *graph.outputs], public_names, strict=True):
        value.name = name
        value.metadata_props.clear()


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Its warnings concern its own internals, and packages such as torchvision."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
