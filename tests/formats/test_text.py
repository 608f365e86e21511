import pytest

from nofluke.formats.text import encoded_like, read_lines, read_text
from nofluke.model.errors import UsageError

TEXT = "id,größe\n返金 🙂\n"
READERS = [read_text, lambda path: "".join(read_lines(path))]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_unicode_encoding_is_read_and_written_back(tmp_path, encoding, mark):
    data = (mark + TEXT).encode(encoding)
    (path := tmp_path / "file").write_bytes(data)

    assert [read(path) for read in READERS] == [TEXT, TEXT]
    assert encoded_like(data, TEXT) == data


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("a\nb\né\n".encode("cp1252"), "file:3: is not valid UTF-8 text"),
        ("a\n".encode("utf-8-sig") + b"\xff", "file:2: is not valid UTF-8 text"),
        ("\ufeffa\nb".encode("utf-16-be")[:-1], "file:2: is not valid UTF-16-BE text"),
    ],
)
def test_bytes_that_are_not_text_are_refused_with_their_line(tmp_path, read, data, said):
    (path := tmp_path / "file").write_bytes(data)

    with pytest.raises(UsageError, match=said):
        read(path)
