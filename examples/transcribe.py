"""Transcribes speech with Whisper: python examples/transcribe.py FOLDER_OR_HUB_NAME SOUND"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer, WhisperFeatureExtractor

import graphir as gi

ENCODER, DECODER = "encoder_model.onnx", "decoder_model_merged.onnx"


def find(source: str) -> tuple[Path, Path]:
    """The folder with the settings, and the one with the models, which hubs call onnx/."""
    folder = Path(source)
    if not folder.is_dir():
        wanted = ["*.json", "merges.txt", f"*{ENCODER}*", f"*{DECODER}*"]
        folder = Path(snapshot_download(source, allow_patterns=wanted))
    for models in (folder, folder / "onnx"):
        if (models / ENCODER).is_file() and (models / DECODER).is_file():
            return folder, models
    sys.exit(f"{source} has no {DECODER}; write one with `optimum-cli export onnx -m NAME FOLDER`")


def tokens_of(
    decoder: gi.Model, heard: np.ndarray, prompt: list[int], settings: dict[str, Any]
) -> Iterator[int]:
    """The first step works out the keys and values of what was heard, and the stream keeps them."""
    stream, new = decoder.stream(), prompt
    while stream.length + len(new) <= settings["max_length"]:
        logits = stream.run({"input_ids": [new], "encoder_hidden_states": heard})["logits"][0, -1]
        logits[settings["suppress_tokens"]] = -np.inf
        new = [int(np.argmax(logits[: settings["eos_token_id"] + 1]))]
        if new[0] == settings["eos_token_id"]:
            return
        yield new[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Transcribes speech with Whisper.")
    parser.add_argument("model", help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("sound", help="a WAV, FLAC, OGG or MP3 file")
    parser.add_argument("--language", default="en")
    options = parser.parse_args()

    folder, models = find(options.model)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    extractor = WhisperFeatureExtractor.from_pretrained(folder)
    settings = json.loads((folder / "generation_config.json").read_bytes())
    prompt = [settings["decoder_start_token_id"], settings["no_timestamps_token_id"]]
    if settings.get("is_multilingual"):
        if (language := settings["lang_to_id"].get(f"<|{options.language}|>")) is None:
            sys.exit(f"the model knows no language {options.language!r}; give a code such as 'en'")
        prompt[1:1] = language, settings["task_to_id"]["transcribe"]
    encoder, decoder = gi.compile(models / ENCODER), gi.compile(models / DECODER)

    channels, rate = soundfile.read(options.sound, dtype="float32", always_2d=True)
    sound = soxr.resample(channels.mean(axis=1), rate, extractor.sampling_rate)
    for start in range(0, len(sound), extractor.n_samples):
        piece = sound[start : start + extractor.n_samples]
        heard = encoder(extractor(piece, sampling_rate=extractor.sampling_rate).input_features)
        tokens, shown = [], ""
        for token in tokens_of(decoder, heard, prompt, settings):
            tokens.append(token)
            # A character may take several tokens, and is held back until it is whole.
            text = tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
            whole = str(text).rstrip("\N{REPLACEMENT CHARACTER}")
            print(whole[len(shown) :], end="", flush=True)
            shown = whole
        print()


if __name__ == "__main__":
    main()
