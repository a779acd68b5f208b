"""`export`."""

import json
import logging
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from dlstl.data.decode import decode
from dlstl.data.domain import Domain
from dlstl.data.read import DataSpec
from dlstl.data.table import Data, table_of
from dlstl.errors import InputError, RunError
from dlstl.models.files import load_model
from dlstl.models.inference import embed
from dlstl.models.model import Model
from dlstl.models.portable import Portable
from dlstl.runs.atomic import checked_output, write
from dlstl.runs.folder import Run
from dlstl.runs.sample import read_sample

_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Exported:
    out: str
    input: str
    outputs: list[str]
    classes: list[str]
    largest_difference: float  # from `embed`, on the check made before the file was kept


def export(run: DataSpec, out: DataSpec) -> Exported:
    """Write the run's model as ONNX, for any batch and image size. Its metadata hold the classes and pixel scale."""
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError("export needs the onnx extra: pip install onnx onnxscript onnxruntime")
    file, folder = checked_output(Path(out), ".onnx"), Run.finished(run)
    model = load_model(folder.model_file)
    spec = model.spec
    if spec.width:
        name, examples = "embeddings", np.random.default_rng(0).normal(size=(3, spec.width)).astype(np.float32)
    else:  # some of the run's own images, cropped so that the resizing is checked too
        name, examples = (
            "images",
            np.resize((seen := read_sample(folder.sample_file)["target_images"]), (3, *seen.shape[1:]))[:, 1:],
        )
    outputs = ["embedding", "probabilities"] if spec.classes else ["embedding"]
    content = _as_onnx(model, np.ascontiguousarray(examples), name, outputs)
    difference = _largest_difference(content, model, name, examples)
    if not difference <= _TOLERANCE:
        raise RunError(f"The exported {spec.net.backbone} differs from embed by {difference:.1e}, so it was not saved.")
    write(file, content)
    return Exported(str(out), name, outputs, list(spec.classes), difference)


def _as_onnx(model: Model, examples: np.ndarray, name: str, outputs: list[str]) -> bytes:
    free = {0: "batch", 1: "height", 2: "width"} if examples.ndim == 4 else {0: "batch"}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                Portable(model).eval(),
                (torch.from_numpy(examples),),
                input_names=[name],
                output_names=outputs,
                dynamic_shapes=(free,),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise RunError(f"torch cannot export {model.spec.net.backbone}: {str(error).splitlines()[0]}") from None
    assert program is not None
    program.model.metadata_props["classes"] = json.dumps(model.spec.classes, ensure_ascii=False)
    program.model.metadata_props["scale"] = json.dumps(model.spec.scales[0] if model.spec.scales else None)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which name paths on the user's machine
    return program.model_proto.SerializeToString()


def _largest_difference(content: bytes, model: Model, name: str, examples: np.ndarray) -> float:
    from onnxruntime import InferenceSession

    inputs = examples
    if examples.ndim == 4:
        images = Data("check", table_of([]), pixels={"check": examples})
        inputs = np.stack([decode(images, f"check#{row}", model.spec.net.size) for row in range(len(examples))])
    expected = embed(model, Domain(inputs, torch.device("cpu")))
    session = InferenceSession(content, providers=["CPUExecutionProvider"])
    differences = [
        np.abs(got - wanted[:count]).max()
        for count in (1, 3)
        for got, wanted in zip(
            session.run(None, {name: examples[:count]}), (expected.features, expected.probabilities), strict=False
        )
    ]
    return float(np.max(differences))
