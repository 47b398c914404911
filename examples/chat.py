"""Chats with a language model: python examples/chat.py FOLDER_OR_HUB_NAME [--file model_q4.onnx]"""

import argparse
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

import graphir as gi


def find(source: str, file: str) -> tuple[Path, Path]:
    """The folder with the tokenizer, and the model's file, which hubs keep under onnx/."""
    folder = Path(source)
    if not folder.is_dir():
        wanted = ["*.json", "*.jinja", "merges.txt", f"{file}*", f"onnx/{file}*"]
        folder = Path(snapshot_download(source, allow_patterns=wanted))
    for path in (folder / file, folder / "onnx" / file):
        if path.is_file():
            return folder, path
    sys.exit(f"{source} has no {file}; write one with `optimum-cli export onnx -m NAME FOLDER`")


def main() -> None:
    parser = argparse.ArgumentParser(description="Chats with a language model.")
    parser.add_argument("model", help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("--file", default="model.onnx")
    parser.add_argument("--most-tokens", type=int, default=256, help="in one answer")
    options = parser.parse_args()

    folder, path = find(options.model, options.file)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    stream = gi.compile(path).stream()
    messages: list[dict[str, str]] = []
    cached: list[int] = []
    print("> ", end="", flush=True)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        prompt = tokenizer.encode(text, add_special_tokens=False)
        # The cache stays as far as the conversation, written out anew, has the same tokens.
        pairs = enumerate(zip(cached, prompt[:-1], strict=False))
        kept = next((at for at, (a, b) in pairs if a != b), min(len(cached), len(prompt) - 1))
        stream.truncate(kept)
        cached, new, answer, shown = prompt[:kept], prompt[kept:], [], ""
        for _ in range(options.most_tokens):
            logits = stream.run({"input_ids": [new]})["logits"]
            cached, new = cached + new, [int(np.argmax(logits[0, -1]))]
            if new[0] in tokenizer.all_special_ids:
                break
            answer += new
            # A character may take several tokens, and is held back until it is whole.
            whole = str(tokenizer.decode(answer)).rstrip("\N{REPLACEMENT CHARACTER}")
            print(whole[len(shown) :], end="", flush=True)
            shown = whole
        messages.append({"role": "assistant", "content": shown})
        print("\n> ", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
