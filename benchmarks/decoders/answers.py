"""Whether graphir's answers are ONNX Runtime's, on the same file."""

from pathlib import Path

import numpy as np

from benchmarks.decoders.engines import Array, Engine, OnnxRuntime, Stream

_DOCS = Path(__file__).parents[2] / "docs"
_PASSAGE, _GREEDY_TOKENS = 256, 32


def text_ids(folder: Path, passages: int = 8) -> Array:
    """The tokens of some of this project's prose."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    pages = (page.read_text(encoding="utf-8") for page in sorted(_DOCS.glob("*.md")))
    prose = (each for page in pages for each in page.split("\n\n") if each[:1].isalpha())
    return np.resize(tokenizer.encode("\n\n".join(prose)).ids, passages * _PASSAGE)


def compare(path: Path, threads: int, passages: int) -> str:
    """The cells of a table's row."""
    ids = text_ids(path.parent, passages)
    engines = Stream(path, threads), OnnxRuntime(path, threads)
    ours, theirs = (_losses(each, ids) for each in engines)
    # In the int8 file one rounding upsets all that follow, so the change is itself a sample.
    gaps = ours - theirs
    change = f"{np.expm1(gaps.mean()):+.2%} ± {gaps.std() / np.sqrt(len(gaps)):.2%}"
    perplexities = " | ".join(f"{np.exp(each.mean()):.3f}" for each in (ours, theirs))
    found, expected = (_greedy(each, ids[:24]) for each in engines)
    same = np.equal(found, expected).cumprod().sum()
    return f"{perplexities} | {change} | {same} of {_GREEDY_TOKENS}"


def _losses(engine: Engine, ids: Array) -> Array:
    """The mean of each passage."""
    losses = []
    for passage in ids.reshape(-1, _PASSAGE):
        engine.truncate(0)
        logits = engine.feed(passage)[:-1]
        logits = logits - logits.max(axis=1, keepdims=True)
        chosen = logits[np.arange(len(logits)), passage[1:]]
        losses.append(np.log(np.exp(logits).sum(axis=1)) - chosen)
    return np.asarray(np.mean(losses, axis=1))


def _greedy(engine: Engine, ids: Array) -> list[int]:
    engine.truncate(0)
    tokens = []
    for _ in range(_GREEDY_TOKENS):
        ids = engine.feed(ids)[-1:].argmax(axis=1)
        tokens.append(int(ids[0]))
    return tokens
