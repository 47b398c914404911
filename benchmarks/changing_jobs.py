"""Whole jobs whose sizes change from call to call. Each round draws its own sizes and inputs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx

from benchmarks.files import FOLDER, MINILM, MINILM_FILES, fetch
from graphir.host.files import replacing
from graphir.tensor import Array

Feeds: TypeAlias = dict[str, Array]
Session: TypeAlias = Callable[[Feeds], Mapping[str, Array]]
"""Its results last until its next call."""
Round: TypeAlias = Callable[[Sequence[Session]], list[Array]]
"""Does the job with one engine's sessions, and returns the answers to compare."""

STEPS = 24
_WHISPER, _PIPER = "Xenova/whisper-tiny", "rhasspy/piper-voices"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
_VOCODER_INPUT = "/decoder/decoder/decode.3/Div_4_output_0"


class File(NamedTuple):
    path: Path
    outputs: Sequence[str] | None = None
    """Those that the job wants, if not all."""


class Job(NamedTuple):
    name: str
    files: Callable[[], list[File]]
    draw: Callable[[np.random.Generator], Round]
    tolerance: float = 1e-3
    """As a share of an answer's largest value."""


def jobs(folders: Sequence[Path]) -> list[Job]:
    """YuNet and T5 are looked for in the folders, and left out if they are not there."""
    places = [*folders, FOLDER]
    faces = [path for each in places for path in each.rglob("yunet*dynamic*.onnx")]
    t5 = [path.parent for each in places for path in each.glob("t5*/decoder_model_merged.onnx")]
    found = [
        Job("minilm", partial(_fetched, MINILM, MINILM_FILES["minilm"]), _sentences),
        # On this file ONNX Runtime differs from itself by 15% between settings.
        Job(
            "minilm_int8",
            partial(_fetched, MINILM, MINILM_FILES["minilm_quantized"]),
            _sentences,
            0.2,
        ),
        Job("whisper", lambda: _encoder_and_decoder(_from_whisper), _transcription),
        Job("piper", partial(_fetched, _PIPER, _VOICE), _piper_speech, 1e-2),
        Job("kokoro", _kokoro_file, _kokoro_speech),
    ]
    found += [Job("yunet", lambda: [File(faces[0])], _pictures)] * bool(faces)
    found += [Job("t5", lambda: _encoder_and_decoder(t5[0].joinpath), _translation)] * bool(t5)
    return found


def more_jobs(folders: Sequence[Path]) -> list[Job]:
    """For the files of `torch_files` and of the package rapidocr that lie in the folders."""
    side = range(160, 641, 32)
    kinds: dict[str, tuple[str, int, Sequence[Sequence[int]]]] = {
        "ocr_detection": ("PP-OCR*_det*.onnx", 3, ([1], [3], side, side)),
        "ocr_recognition": ("PP-OCR*_rec*.onnx", 4, (range(1, 5), [3], [48], range(80, 640))),
        "wav2vec2": ("wav2vec2.onnx", 1, ([1], range(16_000, 80_000))),
        "segformer": ("segformer.onnx", 2, ([1], [3], side, side)),
        "deeplab": ("deeplab.onnx", 2, ([1], [3], range(160, 640), range(160, 640))),
    }
    return [
        Job(name, partial(list, [File(path)]), partial(_noise, calls, sizes))
        for name, (pattern, calls, sizes) in kinds.items()
        for folder in folders
        for path in folder.glob(pattern)
    ]


def _noise(calls: int, sizes: Sequence[Sequence[int]], rng: np.random.Generator) -> Round:
    shapes = ([rng.choice(each) for each in sizes] for _ in range(calls))
    return _each_call([{"x": rng.standard_normal(shape, np.float32)} for shape in shapes])


def _fetched(repository: str, name: str) -> list[File]:
    return [File(fetch(repository, name))]


def _kokoro_file() -> list[File]:
    """With a made-up voice, ONNX Runtime's sound differs from itself by 60% between settings.
    So the file gets one more output to compare: what goes into its vocoder."""
    if not (path := FOLDER / "kokoro.onnx").exists():
        model = onnx.load(fetch(_KOKORO, "onnx/model.onnx"))
        model.graph.output.append(onnx.helper.make_tensor_value_info(_VOCODER_INPUT, 1, None))
        FOLDER.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(model.SerializeToString())
    return [File(path)]


def _from_whisper(name: str) -> Path:
    return fetch(_WHISPER, f"onnx/{name}")


def _encoder_and_decoder(find: Callable[[str], Path]) -> list[File]:
    encoder = File(find("encoder_model.onnx"), ["last_hidden_state"])
    return [encoder, File(find("decoder_model_merged.onnx"))]


def _each_call(requests: Sequence[Feeds]) -> Round:
    return lambda sessions: [y.copy() for x in requests for y in sessions[0](x).values()]


def _sentences(rng: np.random.Generator) -> Round:
    """Twelve requests, each of a few padded sentences."""
    requests = []
    for batch, length in zip(rng.integers(1, 5, 12), rng.integers(8, 129, 12), strict=True):
        tokens = rng.integers(1000, 30000, (batch, length))
        lengths = np.append(length, rng.integers(length // 2, length, batch - 1))
        mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
        requests.append({"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask})
    return _each_call(requests)


def _pictures(rng: np.random.Generator) -> Round:
    """Eight, of 160 to 800 pixels a side. The model needs multiples of 32."""
    shapes = 32 * rng.integers(5, 26, (8, 2))
    return _each_call([{"input": 255 * rng.random((1, 3, *s), np.float32)} for s in shapes])


def _transcription(rng: np.random.Generator) -> Round:
    sound = {"input_features": rng.standard_normal((1, 80, 3000), np.float32) / 2}
    tokens = rng.integers(0, 50000, (1, STEPS + rng.integers(2, 8)))
    return partial(_decode, sound, {}, tokens, (4, 6))


def _translation(rng: np.random.Generator) -> Round:
    text = rng.integers(2, 32000, (1, rng.integers(12, 80)))
    feeds = {"input_ids": text, "attention_mask": np.ones_like(text)}
    mask = {"encoder_attention_mask": feeds["attention_mask"]}
    return partial(_decode, feeds, mask, rng.integers(2, 32000, (1, STEPS)), (6, 8))


def _decode(
    source: Feeds, others: Feeds, tokens: Array, shape: tuple[int, int], sessions: Sequence[Session]
) -> list[Array]:
    """The tokens are given, so that all engines do the same work. The last steps take one each."""
    (encoder, decoder), (layers, heads) = sessions, shape
    parts = [
        f"{n}.{a}.{b}"
        for n in range(layers)
        for a in ("decoder", "encoder")
        for b in ("key", "value")
    ]
    feeds = {f"past_key_values.{part}": np.zeros((1, heads, 0, 64), np.float32) for part in parts}
    feeds |= others | {"encoder_hidden_states": encoder(source)["last_hidden_state"]}
    logits = []
    for step, ids in enumerate(np.split(tokens, tokens.size - np.arange(STEPS - 1, 0, -1), 1)):
        results = decoder(feeds | {"input_ids": ids, "use_cache_branch": np.array([step > 0])})
        logits.append(results["logits"][:, -1].copy())
        fresh = (part for part in parts if not step or "decoder" in part)
        feeds |= {f"past_key_values.{part}": results[f"present.{part}"] for part in fresh}
    return logits


def _piper_speech(rng: np.random.Generator) -> Round:
    """Two sentences, without noise."""
    return _each_call(
        [
            {
                "input": rng.integers(3, 120, (1, count)),
                "input_lengths": np.array([count]),
                "scales": np.array([0, 1, 0], np.float32),
            }
            for count in rng.integers(20, 120, 2)
        ]
    )


def _kokoro_speech(rng: np.random.Generator) -> Round:
    feeds: dict[str, Array] = {
        "input_ids": rng.integers(16, 150, (1, rng.integers(10, 30))),
        "style": rng.standard_normal((1, 256), np.float32) / 10,
        "speed": np.ones(1, np.float32),
    }

    def speak(sessions: Sequence[Session]) -> list[Array]:
        results = sessions[0](feeds)
        return [results[_VOCODER_INPUT].copy(), np.isfinite(results["waveform"]).astype(np.float32)]

    return speak
