import os

import pytest

import graphir as gi
from graphir.host.files import replacing


def write(path, data):
    with replacing(path) as file:
        file.write(data)


def test_a_link_stays_and_its_file_is_replaced(tmp_path):
    (file := tmp_path / "file").write_bytes(b"old")
    (link := tmp_path / "link").symlink_to(file)

    write(link, b"new")

    assert link.is_symlink() and file.read_bytes() == b"new"


def test_a_pipe_is_written_to_and_stays(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe, b"new")

        assert pipe.is_fifo() and reader.read() == b"new"


def test_a_link_to_a_folder_is_refused(tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path)

    with pytest.raises(gi.FileError, match=r"cannot write .*link: Is a directory"):
        write(link, b"new")
    assert list(tmp_path.iterdir()) == [link]
