import itertools
import json
import re
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import graphir as gi
from graphir import tools
from graphir.display.layout import BOX_HEIGHT, lay_out
from graphir.display.text import printable, shortened
from tests.tools.models import HOSTILE, Picky, block, needs_dot


def find_all(svg, tag):
    return ElementTree.fromstring(svg).findall(f".//{{http://www.w3.org/2000/svg}}{tag}")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_arrows_join_the_layers_that_run_and_weights_are_left_out():
    picture = tools.draw(block())

    names = [box.name for box in picture.boxes]
    assert {(names[tail], names[head]) for tail, head in picture.arrows} == {
        *itertools.pairwise(["x", "expand", "depthwise", "project", "softmax", "y"]),
        ("x", "project"),
    }
    assert len(tools.draw(block(), compiled=False).boxes) == len(names) + 2


@needs_dot
def test_each_backend_has_a_colour_of_its_own():
    svg = tools.draw(block(), backends=[Picky(), "ref"]).svg()

    fills = {g[0].text.split()[0]: g[1].get("fill") for g in find_all(svg, "g") if g[0].text}
    assert fills["expand"] == fills["project"] != fills["relu"] == fills["skip"] != fills["x"]
    assert {"picky: 3 layers", "ref: 3 layers"} <= {text.text for text in find_all(svg, "text")}


@needs_dot
def test_a_long_graph_is_cut_into_columns_that_hold_each_box_once():
    arrows = [*itertools.pairwise(range(80)), *((n, n + 3) for n in range(0, 76, 4))]

    layout = lay_out([150] * 80, arrows)

    columns = layout.columns()
    assert len(columns) > 2
    for x, y in layout.centres:
        (home,) = (
            c for c in columns if c.top < y + BOX_HEIGHT / 2 and y - BOX_HEIGHT / 2 < c.bottom
        )
        assert home.left < x - 75 < x + 75 < home.right
    assert [len(layout.crossings(c.top)) for c in columns[1:]] == [1] * (len(columns) - 1)


@needs_dot
def test_names_stay_text_in_svg():
    svg = tools.draw(block(first=HOSTILE)).svg()

    assert not find_all(svg, "script")
    assert printable(HOSTILE) in [title.text.split("\n")[0] for title in find_all(svg, "title")]


@needs_dot
def test_names_stay_text_in_dot():
    name = HOSTILE[-45:]
    dot = str(tools.draw(block(first=name + "&lt;\\")))

    drawn = subprocess.run(["dot", "-Tjson"], input=dot.encode(), capture_output=True, check=True)

    nodes = json.loads(drawn.stdout)["objects"]
    assert len(nodes) == 6
    assert printable(name + "&lt;\\") in [step.get("text") for step in nodes[1]["_ldraw_"]]


def test_names_stay_text_in_the_page_which_needs_nothing_else():
    graph = block(first=HOSTILE)

    page = Page(tools.explain(graph, backends=[Picky("Softmax"), "cpu_simd"]).html(seconds=0))

    assert not {"script", "link", "img"} & {tag for tag, _ in page.elements}
    assert {printable(HOSTILE), "picky runs Softmax only"} <= set(page.texts)
    places = {f"#{attributes['id']}" for _, attributes in page.elements if "id" in attributes}
    links = {attributes["href"] for _, attributes in page.elements if "href" in attributes}
    assert {"#layer-1", "#memory"} <= links <= places


def test_names_stay_text_in_the_terminal():
    graph = block(first=HOSTILE)

    for report in tools.explain(graph), tools.profile(graph, seconds=0), tools.diff(graph):
        assert "\\x1b[31m" in str(report)
        assert not re.search("[\x00\x1b]", str(report))


@needs_dot
def test_a_notebook_shows_a_graph_and_a_picture():
    for thing in block(), tools.draw(block()):
        assert "DepthwiseConv 3x3" in [text.text for text in find_all(thing._repr_svg_(), "text")]
    assert not find_all(gi.Graph()._repr_svg_(), "text")


def test_without_graphviz_only_the_svg_is_missing(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    picture = tools.draw(block())

    with pytest.raises(gi.UnsupportedError, match="apt install graphviz"):
        picture.svg()
    assert block()._repr_svg_() is picture._repr_svg_() is None
    assert "apt install graphviz" in tools.explain(block()).html(seconds=0)
    assert str(picture).startswith("digraph")


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("conv1", "conv1"),
        ("/encoder/layer.3/attention/self/key/MatMul", "layer.3/…/self/key/MatMul"),
        ("net/conv_2/Relu;net/conv_2/BiasAdd;net/conv_2/Conv2D", "net/conv_2/Relu;…"),
        ("MobilenetV2/expanded_conv_1/expand/Relu6", "expanded_conv_1/expand/Relu6"),
        ("MobilenetV2/expanded_conv_12/depthwise/Relu6", "expanded_conv_12/…/Relu6"),
        ("/embeddings/word_embeddings/Gather", "…/word_embeddings/Gather"),
        ("/layer.3/dense/MatMul_quant_scales_mul", "layer.3/…tMul_quant_scales_mul"),
        ("x" * 40 + "end", "…" + "x" * 26 + "end"),
    ],
)
def test_a_long_name_keeps_its_telling_parts(name, short):
    assert shortened(name, 30) == short
