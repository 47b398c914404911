"""Whether graphir's answers are ONNX Runtime's, on the same file."""

from pathlib import Path

import numpy as np

from benchmarks.decoders.engines import Array, Engine, OnnxRuntime, Stream

_TEXT = Path(__file__).parents[2] / "docs" / "architecture.md"
_TOKENS, _PASSAGE, _GREEDY_TOKENS = 2048, 256, 32


def text_ids(folder: Path) -> Array:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return np.resize(tokenizer.encode(_TEXT.read_text(encoding="utf-8")).ids, _TOKENS)


def compare(path: Path, threads: int) -> str:
    """The cells of a table's row."""
    ids, engines = text_ids(path.parent), (Stream(path, threads), OnnxRuntime(path, threads))
    ours, theirs = (_perplexity(each, ids) for each in engines)
    found, expected = (_greedy(each, ids[:24]) for each in engines)
    same = np.equal(found, expected).cumprod().sum()
    return f"{ours:.3f} | {theirs:.3f} | {ours / theirs - 1:+.2%} | {same} of {_GREEDY_TOKENS}"


def _perplexity(engine: Engine, ids: Array) -> float:
    losses = []
    for passage in ids.reshape(-1, _PASSAGE):
        engine.truncate(0)
        logits = engine.feed(passage)[:-1]
        logits = logits - logits.max(axis=1, keepdims=True)
        chosen = logits[np.arange(len(logits)), passage[1:]]
        losses.append(np.log(np.exp(logits).sum(axis=1)) - chosen)
    return float(np.exp(np.mean(losses)))


def _greedy(engine: Engine, ids: Array) -> list[int]:
    engine.truncate(0)
    tokens = []
    for _ in range(_GREEDY_TOKENS):
        ids = engine.feed(ids)[-1:].argmax(axis=1)
        tokens.append(int(ids[0]))
    return tokens
