import pytest

from graphir.cli.labels import read_labels


@pytest.mark.parametrize(
    ("text", "classes", "names"),
    [
        ("1 green\n2 dark blue\n0 red\n", 3, ["red", "green", "dark blue"]),
        ("0  red\r\n\r\n2\tblue\r\n", 3, ["red", "", "blue"]),
        ("0:red\n2: blue\n1,green", 3, ["red", "green", "blue"]),
        ("0:background\n1:red\n2:blue", 2, ["red", "blue"]),
        ("__background__\nred\nblue", 2, ["red", "blue"]),
        ("2 blue\n1 red", 3, ["", "red", "blue"]),
        # The numbers of these are no indices.
        ("2 stars\n1 star", 2, ["1 star", "2 stars"]),
        ("50 km/h\n20 km/h", 2, ["50 km/h", "20 km/h"]),
        ("2 doors\n2 seats", 2, ["2 doors", "2 seats"]),
        ("1 cent\neuro", 2, ["1 cent", "euro"]),
        ("1\n0", 2, ["1", "0"]),
        # These would be guesses.
        ("0 red\n2 blue", 2, []),
        ("0 red\n1 blue", 3, []),
    ],
)
def test_each_class_gets_the_name_that_the_file_means(tmp_path, text, classes, names):
    (path := tmp_path / "labels.txt").write_bytes(text.encode())
    assert list(read_labels(path).for_classes(classes)) == names
