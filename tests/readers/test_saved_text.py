"""Text in any encoding, with any line ending, packed or not."""

import gzip
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunegate.errors import InputError
from tunegate.system.lines import text_lines

# Files are read in pieces of this many bytes.
PIECE = 2**16


@given(
    st.text("ab\u00e9\r\n\u2028"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([bytes, gzip.compress]),
    st.integers(0, 12),
)
def test_lines_are_the_same_however_they_are_saved(tmp_path_factory, ending, encoding, pack, before_cut):
    bytes_per_letter = 2 if encoding == "utf-16" else 1
    text = "x" * (PIECE // bytes_per_letter - before_cut) + ending
    (path := tmp_path_factory.getbasetemp() / "lines").write_bytes(pack(text.encode(encoding)))
    lines = list(text_lines(path))
    assert "".join(lines) == text.replace("\r\n", "\n").replace("\r", "\n")
    assert all(line.index("\n") == len(line) - 1 for line in lines[:-1])


@pytest.mark.parametrize(("cut", "cause"), [(None, "over the limit of 1 MiB"), (40, "Cannot read")])
def test_a_compressed_file_that_is_too_large_or_cut_short(tmp_path, cut, cause):
    (tmp_path / "log").write_bytes(gzip.compress(b"x\n" * 2**20)[:cut])
    with pytest.raises(InputError, match=cause):
        list(text_lines(tmp_path / "log", max_bytes=2**20))


def test_a_pipe_is_refused(cli):
    os.mkfifo("pipe")
    assert "Save it to a file first" in cli("inspect", "pipe").err
