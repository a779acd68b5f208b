import numpy as np
import pytest
import torch
from onnxruntime import InferenceSession

from dlstl.data.decode import as_pixels
from dlstl.models.portable import resized

SIZE = (129, 129)


class Resize(torch.nn.Module):
    def forward(self, pixels):
        return resized(pixels, SIZE)


@pytest.mark.filterwarnings("ignore")
def test_an_exported_resize_folds_as_reading_does():
    example, free = torch.zeros(2, 20, 30, 3, dtype=torch.uint8), {0: "batch", 1: "height", 2: "width"}
    program = torch.onnx.export(Resize().eval(), (example,), dynamic_shapes=(free,), verbose=False)
    session = InferenceSession(program.model_proto.SerializeToString())
    for shape in [(50, 150), (50, 151), (61, 500), (700, 33), (200, 130), (1, 9)]:
        image = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
        assert np.array_equal(session.run(None, {"pixels": image[None]})[0][0], as_pixels(image, SIZE)), shape
