import pytest

from dbench.errors import InputError
from dbench.inputs.formats import read_text

TEXT = "größe = 1\ncafé = 2\n"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, line_end):
    (tmp_path / "a").write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert read_text(tmp_path / "a", 1000) == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["", "Ø µm\n1 ½\n2 3\n", "°C\t€\n-0.6\t1\n", "Å;–;Å\n-0.995;0;-2\n", "año,señal\n1,22\n"]
)
def test_tables_of_numbers_and_symbols(tmp_path, text, encoding):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a", 1000) == text


@pytest.mark.parametrize(
    ("content", "cause"), [(b"\x89PNG\x00\x01\x02" * 3, "not text"), (b"a" * 101, "limit of 100")]
)
def test_binary_and_oversized_files_are_refused(tmp_path, content, cause):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path / "a", 100)


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_text(tmp_path / "a", 100)
    with pytest.raises(InputError, match="is a folder"):
        read_text(tmp_path, 10**6)
