import pytest

from libsigio.storage.changes import replace_keeping
from libsigio.storage.files import open_output


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(RuntimeError), open_output(tmp_path / "a") as stream:
        stream.write(b"half")
        raise RuntimeError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_every_replaced_version_is_kept_and_a_linked_file_is_untouched(tmp_path):
    (tmp_path / "common").write_text("first")
    (tmp_path / "a").symlink_to("common")
    kept = [replace_keeping(tmp_path, {"a": content}) for content in (b"second", b"second", None)]
    assert [folder and (folder / "a").read_text() for folder in kept] == ["first", None, "second"]
    assert (tmp_path / "common").read_text() == "first" and not (tmp_path / "a").exists()
