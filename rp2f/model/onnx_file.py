"""A model as one ONNX file. docs/formats.md describes it."""

import io
import json
import logging
import warnings
from contextlib import redirect_stderr
from importlib.util import find_spec

import torch

from rp2f.errors import InputError, RunError
from rp2f.model.model import Model

FORMAT = 1
_PROTOBUF_LIMIT = 2**31


def to_onnx(network: Model, task: int | None) -> bytes:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError("Exporting needs rp2f's `onnx` extra: pip install onnx onnxscript")
    choices, preprocessing = network.choices(task), network.description.preprocessing
    assert preprocessing.size is not None
    if sum(weight.nbytes for weight in network.method.extractor.parameters()) >= _PROTOBUF_LIMIT:
        raise InputError("The model is larger than 2 GiB, the limit of one ONNX file.")
    for logger in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                network.eval().requires_grad_(False),
                (torch.zeros(2, 3, *preprocessing.size), task),
                input_names=["images"],
                output_names=["probabilities"],
                dynamic_shapes=({0: "batch"}, None),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise RunError(f"torch cannot export this backbone: {cause}") from error
    assert program is not None
    model = program.model
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    metadata = {
        "format": FORMAT,
        "classes": [name for name, _ in choices],
        "tasks": [number for _, number in choices],
        "input_size": preprocessing.size,
        "crop": preprocessing.crop,
        "interpolation": preprocessing.interpolation,
        "bit_depth": preprocessing.bits or 16,
    }
    model.metadata_props.update({k: json.dumps(v, ensure_ascii=False) for k, v in metadata.items()})
    return bytes(program.model_proto.SerializeToString())
