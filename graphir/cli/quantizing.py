"""The command that quantizes a model."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal

import typer

import graphir as gi
from graphir import tools
from graphir.cli import options
from graphir.cli.files import check_another_file
from graphir.cli.terminal import say
from graphir.errors import error_context
from graphir.frontends.loading import read_template
from graphir.frontends.saving import check_suffix
from graphir.host.files import read_file
from graphir.tensor import TensorInfo
from graphir.tools.batching.folders import find_items
from graphir.tools.quantizer.samples import Sample, checked_sample
from graphir.tools.samples import by_input
from graphir.tools.tensor_files import InputFile, read_inputs


def quantize(
    *,
    path: options.ModelFile,
    sources: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="SAMPLES",
            help="Typical inputs: pictures, .npy files and .npz files, or folders of them.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A .gir or .onnx file to write."),
    ] = None,
    weights: Annotated[
        Literal["int8", "int4"] | None,
        typer.Option(help="Quantize only the weights, which needs no samples."),
    ] = None,
    keep_float: Annotated[
        list[str] | None, typer.Option(metavar="LAYER", help="Leave this layer as it is.")
    ] = None,
    max_error: Annotated[
        float | None,
        typer.Option(min=0, metavar="SHARE", help="Keep layers in float to get under this error."),
    ] = None,
    as_json: options.Json = False,
    pixels: options.Pixels,
    shape: options.Shapes = None,
    threads: options.Threads = None,
) -> None:
    """Quantize a float model, and report its size, speed and error."""
    file = output or path.with_name(f"{path.stem}_{weights or 'int8'}.gir")
    check_suffix(file)
    check_another_file(file, path)
    template = read_template(path)
    inputs, shapes = template.inputs, by_input(options.parse_shapes(shape), template)
    samples = []
    for item in _files(sources or [], file):
        given = InputFile(str(item), read_file(item))
        arrays = read_inputs([given], inputs, shapes, pixels.preprocessing)
        with error_context(str(item)):
            samples += [checked_sample(each, inputs) for each in _unstacked(arrays, inputs)]
    graph = gi.load(path)
    small = gi.quantize(
        graph,
        samples or None,
        weights=weights,
        keep_float=keep_float or (),
        max_error=max_error,
        progress=True,
    )
    gi.save(small, file)
    report = tools.quantization_report(graph, small, samples or None, threads=threads)
    if as_json:
        print(report.to_json())
        return
    for line in f"wrote {file}", *report.lines():
        say(line)


def _files(sources: list[Path], output: Path) -> Iterator[Path]:
    for source in sources:
        if source.is_dir():
            yield from (source / item for item in find_items(source, output))
        else:
            yield source


def _unstacked(arrays: Sample, inputs: Mapping[str, TensorInfo]) -> list[Sample]:
    """A file may hold many samples: along an axis of their own, or along a batch axis of 1."""
    counts = {len(x) if x.ndim else 0 for x in arrays.values()}
    if len(counts) == 1 and arrays.keys() <= inputs.keys():
        count = min(counts)
        for picks in range(count), (slice(at, at + 1) for at in range(count)):
            parts = [{name: x[pick] for name, x in arrays.items()} for pick in picks]
            if parts and all(inputs[n].admits(x.shape) for n, x in parts[0].items()):
                return parts
    return [arrays]
