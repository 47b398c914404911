"""Small seeded decoders, written in the ways that exporters write theirs."""

import numpy as np

from tests.frontends.onnx.files import ints, noise, parse, runtime_session

VOCABULARY, CONTEXT = 23, 150
CACHES = [f"{layer}.{kind}" for layer in (0, 1) for kind in ("key", "value")]

_CONCATENATING = """
    q{n} = MatMul(x{n}, wq{n})  k{n} = MatMul(x{n}, wk{n})  v{n} = MatMul(x{n}, wv{n})
    a{n}, "present.{n}.key", "present.{n}.value" =
        Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1>(
            q{n}, k{n}, v{n}, seen, "past_key_values.{n}.key", "past_key_values.{n}.value")
    x{m} = Add(x{n}, a{n})
"""
_GROUPED = """
    q{n} = MatMul(x{n}, wq{n})  k{n} = MatMul(x{n}, wk{n})  v{n} = MatMul(x{n}, wv{n})
    a{n}, "present.{n}.key", "present.{n}.value" =
        com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1{more}>(
            q{n}, k{n}, v{n}, "past_key_values.{n}.key", "past_key_values.{n}.value",
            last, total, cos, sin)
    x{m} = Add(x{n}, a{n})
"""


def _model(inputs, start, layers, depth):
    past = ", ".join(f'float[batch, 2, past, {depth}] "past_key_values.{x}"' for x in CACHES)
    present = ", ".join(f'float[batch, 2, total, {depth}] "present.{x}"' for x in CACHES)
    text = f"""(int64[batch, new] input_ids, int64[batch, total] attention_mask, {inputs} {past})
        => (float[batch, new, {VOCABULARY}] logits, {present}) {{
        {start} {layers} logits = MatMul(x2, head) }}"""
    rng = np.random.default_rng(0)
    widths = {"q": 64, "k": 32, "v": 32}
    weights = {
        f"w{kind}{n}": rng.standard_normal((64, width), np.float32) / 8
        for n in (0, 1)
        for kind, width in widths.items()
    }
    angles = np.float32(np.arange(CONTEXT)[:, None] * 0.5 ** np.arange(8))
    tables = {"cos": np.cos(angles), "sin": np.sin(angles), "places": noise(CONTEXT, 64)}
    weights |= {name: x for name, x in tables.items() if name in text}
    constants = {"one": ints(1), "middle": ints(1, 2), "odd": ints(1, 3)}
    model = parse(
        text, 23, words=noise(VOCABULARY, 64), head=noise(64, VOCABULARY), **weights, **constants
    )
    return model.SerializeToString()


def concatenating():
    """As optimum and PyTorch: the past is joined to the new keys, and positions are an input."""
    start = """w = Gather(words, input_ids)  p = Gather(places, position_ids)  x0 = Add(w, p)
        flags = Cast<to = 9>(attention_mask)  row = Unsqueeze(flags, middle)
        tokens = Cast<to = 9>(input_ids)  negated = Not(tokens)  every = Or(tokens, negated)
        column = Unsqueeze(every, odd)  seen = And(row, column)"""
    layers = "".join(_CONCATENATING.format(n=n, m=n + 1) for n in (0, 1))
    return _model("int64[batch, new] position_ids,", start, layers, 16)


def grouped(sliding=False):
    """As GenAI: one operator does it all, and the depth of the cache is left open."""
    start = """x0 = Gather(words, input_ids)
        counts = ReduceSum<keepdims = 0>(attention_mask, one)  ends = Sub(counts, one)
        last = Cast<to = 6>(ends)  shape = Shape(attention_mask)  length = Gather(shape, one)
        total = Cast<to = 6>(length)"""
    more = ", local_window_size = 5" + ", sliding_window_cache = 1" * (sliding == "cache")
    layers = (
        _GROUPED.format(n=n, m=n + 1, more=more if sliding and n == 0 else "") for n in (0, 1)
    )
    return _model("", start, "".join(layers), "depth")


def tokens(count, batch=1):
    return np.random.default_rng(count).integers(0, VOCABULARY, (batch, count))


def at_once(model, ids, mask=None):
    """ONNX Runtime's logits and caches for a whole text, in one call."""
    session, mask = runtime_session(model), np.ones_like(ids) if mask is None else mask
    feeds = {f"past_key_values.{x}": np.zeros((len(ids), 2, 0, 16), np.float32) for x in CACHES}
    feeds |= {"input_ids": ids, "attention_mask": mask}
    if any(each.name == "position_ids" for each in session.get_inputs()):
        feeds["position_ids"] = np.maximum(mask.cumsum(1) - 1, 0)
    return session.run(None, feeds)
