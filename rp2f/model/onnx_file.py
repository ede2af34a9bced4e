"""Exporting a model as one ONNX file. docs/formats.md describes it."""

import json
import logging
import warnings
from importlib.util import find_spec

import torch
from torch import Tensor

from rp2f.errors import InputError, RunError, require_range
from rp2f.model.predictor import Predictor

FORMAT = 1
_PROTOBUF_LIMIT = 2**31
_NODE_BYTES = 1024  # more than a node's names and attributes take


def to_onnx(network: Predictor, batch_size: int | None = None) -> bytes:
    """Return the file's content. Without a `batch_size`, it takes batches of any size."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError("Exporting needs rp2f's `onnx` extra: pip install onnx onnxscript")
    if batch_size is not None:
        require_range("batch_size", batch_size, at_least=1, at_most=1024)
    preprocessing = network.model.metadata.preprocessing
    assert preprocessing.size is not None
    _require_small(sum(weight.nbytes for weight in network.model.method.extractor.parameters()))
    for logger in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            images = (torch.zeros(batch_size or 2, 3, *preprocessing.size),)
            shapes = None if batch_size else ({0: torch.export.Dim.DYNAMIC},)
            network = network.eval().requires_grad_(False)
            traced = torch.export.export(network, images, dynamic_shapes=shapes)
            pooling = {torch.ops.aten.adaptive_avg_pool2d.default: _average_pool}
            program = torch.onnx.export(
                traced.run_decompositions(pooling),
                input_names=["images"],
                output_names=["probabilities", *["familiarity"] * bool(network.familiarity)],
                dynamic_shapes=shapes and ({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except Exception as error:  # tracing raises whatever a backbone's code does
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise RunError(f"torch cannot export this backbone: {cause}") from error
    assert program is not None
    model = program.model
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    metadata = {
        "format": FORMAT,
        "classes": [name for name, _ in network.choices],
        "tasks": [task for _, task in network.choices],
        "input_size": preprocessing.size,
        "crop": preprocessing.crop,
        "crop_mode": preprocessing.crop_mode,
        "border": preprocessing.border,
        "interpolation": preprocessing.interpolation,
        "bit_depth": preprocessing.bits,
    }
    if network.familiarity:
        metadata["threshold"] = network.familiarity.threshold
    texts = {key: json.dumps(value, ensure_ascii=False) for key, value in metadata.items()}
    model.metadata_props.update(texts)
    tensors = (value.const_value for value in model.graph.initializers.values())
    tensor_bytes = sum(each.nbytes for each in tensors if each is not None)
    text_bytes = sum(len(text.encode()) for text in texts.values())
    _require_small(tensor_bytes + text_bytes + _NODE_BYTES * len(model.graph))
    return bytes(program.model_proto.SerializeToString())


def _average_pool(maps: Tensor, size: list[int]) -> Tensor:
    """Replace torch's pooling, whose arithmetic on channels-last indices OpenCV 4 refuses."""
    if [*size] == [1, 1]:
        return maps.mean(dim=(2, 3), keepdim=True)
    return torch.ops.aten._adaptive_avg_pool2d(maps, size)


def _require_small(size: int) -> None:
    if size >= _PROTOBUF_LIMIT:
        raise InputError("The model is larger than 2 GiB, the limit of one ONNX file.")
