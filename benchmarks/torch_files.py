"""`python -m benchmarks.torch_files FOLDER`: PyTorch's own ONNX exports, with open sizes.

It needs the `torch` extra and transformers. The weights are seeded.
`python -m benchmarks.changing FOLDER --more` races the files.
"""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers


def write(net: Any, shape: tuple[int, ...], open_axes: tuple[int, ...], path: Path) -> None:
    sizes = (dict.fromkeys(open_axes, torch.export.Dim.DYNAMIC),)
    example = (torch.randn(shape),)
    torch.onnx.export(
        net.eval(), example, path, input_names=["x"], dynamic_shapes=sizes, external_data=False
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    speech = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config())
    write(speech, (1, 32_000), (1,), folder / "wav2vec2.onnx")
    segformer = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig())
    write(segformer, (1, 3, 256, 320), (2, 3), folder / "segformer.onnx")
    dilated = transformers.MobileNetV2Config(output_stride=16, tf_padding=False)
    deeplab = transformers.MobileNetV2ForSemanticSegmentation(dilated)
    write(deeplab, (1, 3, 256, 320), (2, 3), folder / "deeplab.onnx")
