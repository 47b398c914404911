"""The networks of the GPU race, as their libraries define them, with seeded weights."""

import math
from pathlib import Path
from typing import Any

import torch

IMAGE_MODELS = {
    "ResNet-50": "resnet50",
    "MobileNetV2": "mobilenetv2_100",
    "ConvNeXt-tiny": "convnext_tiny",
    "ViT-base": "vit_base_patch16_224",
    "EfficientNet-B0": "efficientnet_b0",
    "Swin-tiny": "swin_tiny_patch4_window7_224",
    "Mixer-base": "mixer_b16_224",
    "Inception-v3": "inception_v3",
}
"""Their names in timm."""
TEXT_MODELS = {"BERT-base": "bert", "GPT-2": "gpt2", "DistilBERT": "distilbert"}
"""Their kinds in transformers."""
_TOKENS = 128


class _Encoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, kind: str) -> None:
        import transformers

        super().__init__()
        config = transformers.AutoConfig.for_model(kind, use_cache=False)
        self.model = transformers.AutoModel.from_config(config)

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def network(name: str, batch: int) -> tuple[Any, tuple[Any, ...]]:
    """The module and its inputs. A name that is not listed is taken for timm's."""
    torch.manual_seed(0)
    if name in TEXT_MODELS:
        lengths = torch.randint(_TOKENS // 2, _TOKENS, (batch, 1))
        ids, mask = torch.randint(1000, (batch, _TOKENS)), torch.arange(_TOKENS) < lengths
        return _Encoder(TEXT_MODELS[name]).eval(), (ids, mask.long())
    import timm

    module = timm.create_model(IMAGE_MODELS.get(name, name)).eval()
    with torch.no_grad():
        _enliven(module)
    return module, (torch.randn(batch, *module.default_cfg["input_size"]),)


def export(module: Any, inputs: tuple[Any, ...], path: Path, has_open_batch: bool = False) -> None:
    sizes = tuple({0: "batch"} for _ in inputs) if has_open_batch else None
    torch.onnx.export(module, inputs, path, dynamic_shapes=sizes, dynamo=True, verbose=False)


def _enliven(module: Any) -> None:
    """Untrained, a residual branch has a gain of 0, which would hide any error in it."""
    for name, weights in module.named_parameters():
        if weights.ndim == 1 and name.endswith("bias"):
            weights.normal_(0, 0.05)
        elif weights.ndim == 1 and weights.abs().max() < 1e-3:
            weights.fill_(0.3)
        elif weights.ndim == 4 and name.endswith("weight"):
            weights.normal_(0, math.sqrt(1.5 / weights[0].numel()))
