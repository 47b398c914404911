import json

import pytest
from typer.testing import CliRunner

from graphir.cli.commands import application
from tests.runtime.streams.decoders import concatenating, grouped


def bench(folder, model, *options):
    (path := folder / "model.onnx").write_bytes(model)
    return CliRunner().invoke(
        application(), ["bench", str(path), "--seconds", "0", "--backends", "ref", *options]
    )


@pytest.mark.parametrize("write", [concatenating, grouped])
def test_bench_times_a_prompt_and_a_step(tmp_path, write):
    report = json.loads(bench(tmp_path, write(), "--prompt", "20", "--json").stdout)
    assert report["prompt_tokens"] == 20
    assert report["prompt_tokens_per_second"] == pytest.approx(20e3 / report["prompt_ms"])
    assert report["step_tokens_per_second"] == pytest.approx(1e3 / report["step_ms"])


def test_a_prompt_past_the_context_names_the_option(tmp_path):
    result = bench(tmp_path, grouped())
    assert result.exit_code == 1
    assert "--prompt 256" in result.output + str(result.exception)
