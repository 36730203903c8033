import pytest

from linesim.util.writing import iter_csv_chunks, write_atomically


def test_a_file_appears_only_when_it_is_complete(tmp_path):
    path = tmp_path / "new/a.txt"
    with write_atomically(path) as file:
        file.write("é\r\n")
        assert not path.exists()
    assert path.read_bytes() == "é\r\n".encode()
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_write_preserves_the_old_content(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(TypeError), write_atomically(path) as file:
        file.writelines(["new", None])
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_writers_with_the_same_process_id_do_not_share_a_temporary_file(tmp_path):
    with write_atomically(path := tmp_path / "a.txt") as outer:
        outer.write("outer")
        with write_atomically(path) as inner:
            inner.write("the inner text")
    assert path.read_text() == "outer"


def test_a_symbolic_link_is_not_replaced(tmp_path):
    (link := tmp_path / "link").symlink_to(target := tmp_path / "target")
    with write_atomically(link) as file:
        file.write("new")
    assert (link.is_symlink(), target.read_text()) == (True, "new")


@pytest.mark.parametrize("row_count", [0, 1000, 1001])
def test_csv_has_one_header_and_escapes_formulas(row_count):
    text = "".join(iter_csv_chunks(["a", "b"], [{"a": "=1", "b": -1}] * row_count))
    assert text == "a,b\r\n" + "'=1,-1\r\n" * row_count
