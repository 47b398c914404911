"""Lays an explanation out as one HTML page, which needs no script and no other file."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, tostring

from graphir.display.boxes import Colour, backend_colours
from graphir.display.markup import add
from graphir.display.svg import svg_element
from graphir.display.text import counted, duration, figure, memory, shortened
from graphir.errors import UnsupportedError
from graphir.tools.drawing.picture import Picture
from graphir.tools.explanation.memory import SCRATCH, Arena
from graphir.tools.layers import LayerInfo
from graphir.tools.measurement.profiling import FIGURE_HEADINGS, KIND_HEADINGS, Profile

if TYPE_CHECKING:
    from graphir.tools.explanation.explaining import Explanation

_CHART_WIDTH, _CHART_HEIGHT, _CHART_MARGIN = 1000, 180, 64
_SLOWEST_SHOWN = 8


def page(explanation: Explanation, picture: Picture, profile: Profile) -> str:
    html = Element("html", lang="en")
    head = add(html, "head")
    add(head, "meta", charset="utf-8")
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "title", f"{explanation.model} - graphir")
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    add(head, "style", style.splitlines())
    body = add(html, "body")
    add(body, "h1", explanation.model)
    _add_cards(body, explanation, profile)
    links = add(body, "nav")
    colours = backend_colours(picture.boxes)
    anchors = {box.name: f"layer-{n}" for n, box in enumerate(picture.boxes) if not box.is_port}

    def section(heading: str) -> Element:
        add(links, "a", heading, href=f"#{heading.lower()}")
        element = add(body, "section", id=heading.lower())
        add(element, "h2", heading)
        return element

    _add_picture(section("Graph"), picture)
    _add_time(section("Time"), profile, anchors)
    placement = section("Placement")
    add(placement, "pre", explanation.placement_lines())
    _add_layers(section("Layers"), explanation.layers, profile, anchors, colours)
    plan = section("Memory")
    for arena in explanation.arenas:
        _add_arena(plan, arena, explanation.layers, colours)
    if not explanation.arenas:
        add(plan, "p", "No tensor needs memory but the inputs and the outputs.")
    return f"<!doctype html>\n{tostring(html, encoding='unicode', method='html')}\n"


def _add_cards(parent: Element, explanation: Explanation, profile: Profile) -> None:
    operations = sum(layer.operations for layer in explanation.layers)
    cards = add(parent, "div", class_="cards")
    for value, caption in [
        (duration(profile.seconds), f"a call, on {counted(profile.threads, 'thread')}"),
        (
            f"{figure(operations / profile.seconds / 1e9)} GFLOP/s",
            f"{figure(operations / 1e6)} million operations",
        ),
        (
            counted(len(explanation.layers), "layer"),
            f"for {explanation.file_layers:,} in the model",
        ),
        (memory(explanation.weight_bytes), "of weights"),
        (memory(sum(arena.size for arena in explanation.arenas)), "of working memory"),
    ]:
        card = add(cards, "div")
        add(card, "b", value)
        add(card, "span", caption)


def _add_picture(parent: Element, picture: Picture) -> None:
    try:
        svg = svg_element(picture.boxes, picture.arrows, linked=True)
    except UnsupportedError as error:
        add(parent, "p", str(error))
        return
    note = "Red bars show time, and a white layer needs none. Click a layer for its row."
    add(parent, "p", note, class_="note")
    add(parent, "div", class_="frame").append(svg)


def _add_time(parent: Element, profile: Profile, anchors: dict[str, str]) -> None:
    add(parent, "p", " ".join(profile.summary()), class_="note")
    both = add(parent, "div", class_="beside")
    kinds = _table(both, KIND_HEADINGS)
    for cells in profile.by_kind():
        _row(kinds, KIND_HEADINGS, cells)
    headings = [*FIGURE_HEADINGS[:3], "slowest layers"]
    slowest = _table(both, [*headings, "name"])
    for layer in profile.slowest(_SLOWEST_SHOWN):
        row = _row(slowest, headings, [*profile.figures(layer)[:3], layer.title])
        add(add(row, "td"), "a", shortened(layer.name), href=f"#{anchors[layer.name]}")


def _add_layers(
    parent: Element,
    layers: Sequence[LayerInfo],
    profile: Profile,
    anchors: dict[str, str],
    colours: dict[str | None, Colour],
) -> None:
    times = {layer.name: layer for layer in profile.layers}
    headings = [*FIGURE_HEADINGS, "backend", "layer", "shapes"]
    rows = _table(parent, [*headings, "name"])
    for layer in layers:
        timed = times.get(layer.name)
        figures = profile.figures(timed) if timed and timed.seconds else [""] * len(FIGURE_HEADINGS)
        row = _row(rows, headings, [*figures, "", layer.title, layer.shapes])
        row.set("id", anchors[layer.name])
        fill, line = colours[layer.backend]
        style = f"background: {fill}; border-color: {line}"
        add(row[len(figures)], "span", layer.backend, class_="backend", style=style)
        _add_names(add(row, "td", class_="names"), layer)


def _add_names(cell: Element, layer: LayerInfo) -> None:
    """A short name, which unfolds to the whole names of the layers that it stands for."""
    short, whole = shortened(layer.name), list(dict.fromkeys([layer.name, *layer.origins]))
    if [short] == whole:
        add(cell, "div", short)
    else:
        details = add(cell, "details")
        summary = add(details, "summary", short)
        if len(layer.origins) > 1:
            add(summary, "small", f" for {len(layer.origins)} layers")
        for name in whole:
            add(details, "div", name)
    if layer.within:
        add(cell, "div", f"in the {layer.within[-1]}, {counted(layer.runs, 'run')}")
    for backend, reason in layer.refusals.items():
        add(cell, "div", f"{backend} {reason}", class_="refusal")


def _add_arena(
    parent: Element, arena: Arena, layers: Sequence[LayerInfo], colours: dict[str | None, Colour]
) -> None:
    """A rectangle for each tensor: across, the layers that it lives through; up, its bytes."""
    add(parent, "p", arena.summary, class_="note")
    turns = {layer.name: turn for turn, layer in enumerate(layers)}
    across, up = _CHART_WIDTH / len(layers), _CHART_HEIGHT / arena.size
    size = f"{-_CHART_MARGIN} -8 {_CHART_WIDTH + _CHART_MARGIN + 2} {_CHART_HEIGHT + 28}"
    chart = add(parent, "svg", viewBox=size, class_="arena")
    add(chart, "rect", width=_CHART_WIDTH, height=_CHART_HEIGHT, fill="none", stroke="#c5cbd3")
    for y, text in (0, memory(arena.size)), (_CHART_HEIGHT, "0"):
        add(chart, "text", text, x=-6, y=y + 4, text_anchor="end")
    add(chart, "text", "first layer", y=_CHART_HEIGHT + 14)
    add(chart, "text", "last layer", x=_CHART_WIDTH, y=_CHART_HEIGHT + 14, text_anchor="end")
    for tensor in arena.tensors:
        first, last = sorted((turns[tensor.first_layer], turns[tensor.last_layer]))
        fill, line = colours[None if tensor.name == SCRATCH else layers[first].backend]
        place = {"x": first * across, "y": (arena.size - tensor.offset - tensor.size) * up}
        extent = {"width": (last + 1 - first) * across, "height": max(tensor.size * up, 0.5)}
        block = add(chart, "rect", **place, **extent, fill=fill, stroke=line, stroke_width=0.5)
        add(block, "title", [tensor.name, memory(tensor.size)])
        label = f"{shortened(tensor.name, 30)}, {memory(tensor.size)}"
        if extent["height"] > 16 and extent["width"] > 7 * len(label):
            add(chart, "text", label, x=place["x"] + 6, y=place["y"] + 13)


def _table(parent: Element, headings: Sequence[str]) -> Element:
    table = add(parent, "table")
    row = add(add(table, "thead"), "tr")
    for heading in headings:
        add(row, "th", heading.removeprefix(">"), class_=_alignment(heading))
    return add(table, "tbody")


def _row(rows: Element, headings: Sequence[str], cells: Sequence[str]) -> Element:
    row = add(rows, "tr")
    for heading, cell in zip(headings, cells, strict=True):
        add(row, "td", cell, class_=_alignment(heading))
    return row


def _alignment(heading: str) -> str:
    return "number" if heading.startswith(">") else "text"
