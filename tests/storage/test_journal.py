"""The journal's file: what survives a crash, damage and a full disk."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from file_systems import AWKWARD, acl_of, mode_of, needs_acls, refuse, set_acl

from mlnb.errors import ModelError, OutputError
from mlnb.files import atomic_write
from mlnb.storage.journal import Entry, appending, journal_of, read_on, rewrite
from mlnb.storage.model_file import remove_abandoned_copies

ENTRIES = [Entry(number, b'{"text":"entry %d \xc3\xa4"}' % number) for number in (1, 2, 3)]


def append(known, content):
    with appending(known) as appender:
        return appender.append(content)


@pytest.fixture
def unread(tmp_path):
    return journal_of(tmp_path / "tags.mlnb")


@pytest.fixture
def file(unread):
    for entry in ENTRIES:
        append(unread, entry.content)
    return Path(unread.path)


def test_reading_goes_on_where_it_stopped_unless_the_file_was_rewritten(unread, file):
    first = read_on(unread)
    assert first.entries == ENTRIES
    append(unread, b"{}")
    second = read_on(first)
    assert (second.entries, read_on(second).entries) == ([Entry(4, b"{}")], [])
    rewrite(first, ENTRIES[1:2], 3)
    third = read_on(second)
    assert third.entries == [ENTRIES[1], Entry(4, b"{}")]
    assert (third.header.id, third.header.folded) == (first.header.id, 3)


def test_no_sequence_number_is_given_twice(unread, file):
    rewrite(read_on(unread), [], 3)
    assert append(unread, b"{}").sequence == 4
    # The model may be ahead of a journal from a backup.
    with appending(unread) as appender:
        assert appender.append(b"{}", after=9).sequence == 10


def test_a_journal_cut_anywhere_keeps_its_whole_entries_and_can_go_on(unread, file):
    content = file.read_bytes()
    for length in range(len(content)):
        file.write_bytes(content[:length])
        whole = ENTRIES[: max(content[:length].count(b"\n") - 1, 0)]
        assert list(read_on(unread).entries) == whole
        append(unread, b"{}")
        assert read_on(unread).entries == [*whole, Entry(len(whole) + 1, b"{}")]


def test_damage_is_an_error_with_its_line_unless_it_is_in_the_last_entry(unread, file, caplog):
    content = file.read_bytes()
    for place in range(len(content)):
        file.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        if (line := content[:place].count(b"\n") + 1) < 4:
            with pytest.raises(ModelError, match=f"tags.mlnb.journal, line {line}: "):
                read_on(unread)
        else:
            assert read_on(unread).entries == ENTRIES[:2]
    assert "the last entry is torn or damaged" in caplog.text


def test_zeros_from_a_power_cut_are_dropped(unread, file):
    file.write_bytes(file.read_bytes() + bytes(5000))
    assert read_on(unread).entries == ENTRIES
    file.write_bytes(bytes(5000))
    assert read_on(unread).header is None


def test_another_file_of_that_name_is_left_alone(unread):
    Path(unread.path).write_text("Dear diary")
    with pytest.raises(ModelError, match="not an mlnb journal"):
        append(unread, b"{}")
    assert Path(unread.path).read_text() == "Dear diary"


@pytest.mark.parametrize("failing", ["pwrite", "fsync"])
@pytest.mark.parametrize("is_first", [False, True])
def test_a_full_disk_leaves_no_trace(unread, file, monkeypatch, failing, is_first):
    def full(descriptor, *arguments):
        if arguments and len(arguments[0]) > 5:
            return pwrite(descriptor, arguments[0][:-5], arguments[1])
        raise OSError(errno.ENOSPC, "No space left on device")

    if is_first:
        file.unlink()
    before, pwrite = {each: each.read_bytes() for each in file.parent.iterdir()}, os.pwrite
    monkeypatch.setattr(os, failing, full)
    with pytest.raises(OutputError, match="No space left"):
        append(unread, b'{"text":"too much"}')
    assert {each: each.read_bytes() for each in file.parent.iterdir()} == before


@pytest.mark.parametrize(("model_mode", "mode"), [(0o640, 0o640), (0o600, 0o600), (0o444, 0o644)])
def test_it_lies_beside_the_real_file_with_its_permissions(tmp_path, model_mode, mode):
    (tmp_path / "real.mlnb").touch()
    (tmp_path / "real.mlnb").chmod(model_mode)
    (tmp_path / "link.mlnb").symlink_to("real.mlnb")
    append(journal_of(tmp_path / "link.mlnb"), b"{}")
    rewrite(read_on(journal_of(tmp_path / "link.mlnb")), [], 1)
    assert mode_of(tmp_path / "real.mlnb.journal") == mode


@needs_acls
def test_it_gets_the_models_access_control_list(unread, tmp_path):
    (model := tmp_path / "tags.mlnb").touch()
    set_acl(model, "u::rw,u:1234:rw,g::-,o::-")
    append(unread, b"{}")
    assert acl_of(unread.path) == acl_of(model)
    rewrite(read_on(unread), [], 1)
    assert acl_of(unread.path) == acl_of(model)


@pytest.mark.parametrize("mount", AWKWARD.values(), ids=AWKWARD)
def test_it_works_on_awkward_file_systems(unread, tmp_path, monkeypatch, mount):
    (tmp_path / "tags.mlnb").touch(0o600)
    mount(monkeypatch)
    for entry in ENTRIES[:2]:
        append(unread, entry.content)
    rewrite(read_on(unread), ENTRIES[1:2], 2)
    append(unread, ENTRIES[2].content)
    assert (read_on(unread).entries, mode_of(unread.path)) == (ENTRIES[1:], 0o600)


def test_writers_at_once_lose_nothing(unread):
    def write(writer):
        known = unread
        for number in range(25):
            known = append(known, b'{"n":%d}' % (25 * writer + number))
            if number % 10 == writer:
                whole = read_on(unread)
                rewrite(whole, whole.entries, 0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    entries = read_on(unread).entries
    assert [each.sequence for each in entries] == list(range(1, 101))
    assert {each.content for each in entries} == {b'{"n":%d}' % number for number in range(100)}


def test_only_abandoned_temporary_files_are_removed(tmp_path, file, monkeypatch):
    # So that the file which is being written has a name.
    monkeypatch.setattr(os, "link", refuse)
    (tmp_path / ".tags.mlnb.journal.0123abcd.tmp").write_bytes(file.read_bytes())
    (tmp_path / ".tags.mlnb.0123abcd.tmp").write_text("somebody's notes")
    with atomic_write(file) as under_way:
        under_way.write(file.read_bytes())
        under_way.flush()
        remove_abandoned_copies(tmp_path / "tags.mlnb")
    assert sorted(os.listdir(tmp_path)) == [".tags.mlnb.0123abcd.tmp", "tags.mlnb.journal"]
