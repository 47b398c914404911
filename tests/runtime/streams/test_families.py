"""Seeded small language models, through PyTorch's own exporter, against PyTorch."""

import io
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import graphir as gi
from tests.runtime.streams.decoders import VOCABULARY, at_once, grouped
from tests.sampling import share

transformers = pytest.importorskip("transformers", reason="needs graphir[examples]")

SIZES = {"vocab_size": 99, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {"num_key_value_heads": 2, "head_dim": 16}
FAMILIES = {
    "gemma2": ("eager", 20, {**GROUPED, "sliding_window": 6, "attn_logit_softcapping": 2.0}),
    "qwen3": ("sdpa", 20, GROUPED),
    "phi": ("sdpa", 23, {}),
    "gpt2": ("sdpa", 20, {}),
}


def exported(torch, network, heads, opset):
    class WithCache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, ids, mask, positions, past):
            cache = transformers.DynamicCache()
            for layer in range(2):
                cache.update(*past[2 * layer : 2 * layer + 2], layer)
            given = {"attention_mask": mask, "position_ids": positions, "past_key_values": cache}
            logits = self.network(ids, **given, use_cache=True).logits
            return logits, *(x for each in cache.layers for x in (each.keys, each.values))

    caches = [f"{layer}.{kind}" for layer in range(2) for kind in ("key", "value")]
    ids, mask, positions = (torch.ones(2, count, dtype=torch.long) for count in (3, 7, 3))
    new, past = {0: "batch", 1: "new"}, [{0: "batch", 2: "past"}] * 4
    names = ["input_ids", "attention_mask", "position_ids"]
    return torch.onnx.export(
        WithCache().eval(),
        (ids, mask, positions, [torch.randn(2, heads, 4, 16) for _ in caches]),
        input_names=names + [f"past_key_values.{each}" for each in caches],
        output_names=["logits", *(f"present.{each}" for each in caches)],
        dynamic_shapes=(new, {0: "batch", 1: "total"}, new, past),
        opset_version=opset,
        verbose=False,
    ).model_proto


@pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::UserWarning", "ignore::DeprecationWarning"
)
@pytest.mark.parametrize("family", share(list(FAMILIES), len(FAMILIES)))
def test_a_family_is_right_and_gets_fused_attention(family):
    torch = pytest.importorskip("torch", reason="needs graphir[torch]")
    pytest.importorskip("onnxscript", reason="needs graphir[torch]")
    attention, opset, settings = FAMILIES[family]
    config = transformers.AutoConfig.for_model(
        family, intermediate_size=48, initializer_range=0.2, pad_token_id=0, **SIZES, **settings
    )
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    file = exported(torch, network.eval(), settings.get("num_key_value_heads", 4), opset)
    ids = np.random.default_rng(0).integers(1, 99, (2, 14))
    expected = network(torch.from_numpy(ids)).logits.detach().numpy()

    stream = gi.compile(file, ["cpu_simd"]).stream()
    found = [stream.run({"input_ids": part})["logits"] for part in np.split(ids, [9, 10, 11], 1)]

    np.testing.assert_allclose(np.concatenate(found, 1), expected, atol=1e-4)
    graph = gi.load(file, shapes={"batch": 2, "new": 5, "past": 7, "total": 12})
    for each in gi.passes.default_passes():
        each(graph)
    attentions = [node for node in graph if node.layer.kind == "Attention"]
    masks = [(node.layer.causal, node.inputs[3].shape) for node in attentions]
    assert masks == [(True, (2, 1, 1, 12))] * 2


def test_the_chat_example_answers_each_line_greedily(tmp_path, monkeypatch, capsys):
    tokenizers = pytest.importorskip("tokenizers")
    words = {chr(ord("a") + at): at for at in range(VOCABULARY)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template)
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "model.onnx").write_bytes(grouped())
    monkeypatch.setattr(sys, "argv", ["chat.py", str(tmp_path), "--most-tokens", "3"])
    monkeypatch.setattr(sys, "stdin", io.StringIO("b c d\ne f\n"))

    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "chat.py"), run_name="__main__")

    text = []
    for question in ([1, 2, 3], [4, 5]):
        text += question
        for _ in range(3):
            text.append(int(at_once(grouped(), np.int64([text]))[0][0, -1].argmax()))
    answers = map(tokenizer.decode, (text[3:6], text[8:]))
    assert capsys.readouterr().out == "> {}\n> {}\n> \n".format(*answers)
