"""Atomic writes: what a failure leaves, and who may read the new file."""

import errno
import io
import os
import stat
import subprocess
import sys

import pytest
from file_systems import acl_of, mode_of, needs_acls, needs_root, refuse, set_acl

from mlnb.errors import OutputError
from mlnb.files import atomic_write, check_writable, write_through


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    return path


def write(path, then=lambda: None):
    with atomic_write(path) as file:
        file.write(b"new")
        then()


def failing(error):
    def fail(*_):
        raise error

    return fail


def test_ctrl_c_leaves_the_old_file_and_nothing_else(old):
    with pytest.raises(KeyboardInterrupt):
        write(old, failing(KeyboardInterrupt()))
    assert (old.read_bytes(), list(old.parent.iterdir())) == (b"old", [old])


def test_a_full_disk_leaves_the_old_file_and_nothing_else(old, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(OutputError, match="file: cannot write: No space left"):
        write(old)
    assert (old.read_bytes(), list(old.parent.iterdir())) == (b"old", [old])


def run_writer(path, last_step, **options):
    script = f"""
import os, sys
from mlnb.files import atomic_write
with atomic_write(sys.argv[1]) as file:
    file.write(b"new"); file.flush(); {last_step}
"""
    return subprocess.run([sys.executable, "-c", script, path], **options).returncode


def test_sudden_death_leaves_the_old_file_and_on_linux_nothing_else(old):
    assert run_writer(old, "os._exit(9)") == 9
    assert old.read_bytes() == b"old"
    assert sys.platform != "linux" or list(old.parent.iterdir()) == [old]


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="needs /dev/stdout")
def test_redirected_standard_output_is_added_to_and_not_replaced(old):
    with old.open("ab") as log:
        assert run_writer("/dev/stdout", "pass", stdout=log) == 0
    assert old.read_bytes() == b"oldnew"


def test_content_of_several_stretches_is_written_whole_to_a_file_and_to_memory(old):
    content, memory = os.urandom(17_000_001), io.BytesIO()
    with atomic_write(old) as file:
        for target in (file, memory):
            target.write(b"head")
            write_through(target, [memoryview(content), memoryview(b"tail")])
    assert old.read_bytes() == memory.getvalue() == b"head" + content + b"tail"


def test_a_failure_of_an_early_sync_is_not_lost(old, monkeypatch):
    failures = [OSError(errno.EIO, "Input/output error")]

    def fail_once(_descriptor):
        if failures:
            raise failures.pop()

    before = old.read_bytes()
    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(OutputError, match="Input/output error"), atomic_write(old) as file:
        write_through(file, [memoryview(bytes(40_000_000))])
    assert old.read_bytes() == before


def test_a_large_file_can_be_written_while_python_exits(old):
    script = f"""
import atexit
from mlnb.files import atomic_write, write_through

@atexit.register
def save():
    with atomic_write({str(old)!r}) as file:
        write_through(file, [memoryview(bytes(40_000_000))])
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert old.stat().st_size == 40_000_000


def test_links_and_permissions_are_kept(old):
    old.chmod(0o600)
    (link := old.with_name("link")).symlink_to(old)
    write(link)
    assert link.is_symlink()
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (b"new", 0o600)


def test_the_longest_names_work(tmp_path):
    for name in ("a" * 255, "🌳" * 63):
        write(tmp_path / name)
        assert (tmp_path / name).read_bytes() == b"new"


@pytest.mark.parametrize("path", ["", ".", "new/", "missing/file", "file/file", "a\0b"])
@pytest.mark.parametrize("attempt", [check_writable, write])
def test_unwritable_targets(attempt, path, old, monkeypatch):
    monkeypatch.chdir(old.parent)
    with pytest.raises(OutputError, match="cannot write"):
        attempt(path)
    assert list(old.parent.iterdir()) == [old]


def test_an_interrupt_of_the_check_for_writing_leaves_no_file(tmp_path, monkeypatch):
    def interrupted_link(*arguments, **options):
        link(*arguments, **options)
        raise KeyboardInterrupt

    link = os.link
    monkeypatch.setattr(os, "link", interrupted_link)
    with pytest.raises(KeyboardInterrupt):
        check_writable(tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_a_file_is_written_where_links_are_refused(old, monkeypatch):
    monkeypatch.setattr(os, "link", refuse)
    write(old)
    assert (old.read_bytes(), list(old.parent.iterdir())) == (b"new", [old])


def test_a_new_file_has_the_mode_that_the_umask_gives(old):
    write(new := old.with_name("new"))
    assert mode_of(new) == mode_of(old)


@pytest.mark.parametrize(("mode", "kept"), [(0o644, 0o644), (0o640, 0o600), (0o604, 0o600)])
def test_where_chmod_is_refused_a_file_is_written_and_no_more_open(old, monkeypatch, mode, kept):
    old.chmod(mode)
    monkeypatch.setattr(os, "fchmod", refuse)
    write(old)
    assert (old.read_bytes(), mode_of(old)) == (b"new", kept)


def test_a_private_file_is_private_from_its_creation(old, monkeypatch):
    def watched(*arguments):
        modes.append(os.fstat(descriptor := os_open(*arguments)).st_mode)
        return descriptor

    old.chmod(0o600)
    modes, os_open = [], os.open
    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(os, "open", watched)
    write(old)
    assert {stat.S_IMODE(mode) for mode in modes if stat.S_ISREG(mode)} == {0o600}


@needs_root
def test_another_group_does_not_get_the_rights_of_the_old_one(old, monkeypatch):
    os.chown(old, -1, 5678)
    old.chmod(0o664)
    monkeypatch.setattr(os, "fchown", refuse)
    write(old)
    assert (old.stat().st_gid, mode_of(old)) == (os.getegid(), 0o644)


@needs_acls
def test_an_access_control_list_is_kept(old):
    set_acl(old, "u::rw,u:1234:r,g::-,o::-")
    before = acl_of(old)
    write(old)
    assert acl_of(old) == before
    assert {"user:1234:r--", "group::---"} < set(before)


@needs_acls
def test_a_list_that_cannot_be_copied_opens_the_file_to_nobody(old, monkeypatch):
    set_acl(old, "u::rw,u:1234:r,u:4321:-,g::-,o::r")
    monkeypatch.setattr(os, "setxattr", refuse)
    write(old)
    assert acl_of(old) == ["user::rw-", "group::---", "other::---"]


@needs_acls
@needs_root
def test_a_list_gives_another_group_nothing(old, monkeypatch):
    os.chown(old, -1, 5678)
    set_acl(old, "u::rw,u:1234:rw,g::rw,o::-")
    monkeypatch.setattr(os, "fchown", refuse)
    write(old)
    assert acl_of(old) == ["user::rw-", "user:1234:rw-", "group::---", "mask::rw-", "other::---"]


@needs_acls
def test_the_folders_default_list_applies_only_to_a_file_that_is_new(old):
    old.chmod(0o640)
    set_acl(old.parent, "u::rwx,g::rx,o::-,d:u:1234:r")
    write(old)
    write(new := old.with_name("new"))
    assert acl_of(old) == ["user::rw-", "group::r--", "other::---"]
    assert "user:1234:r--" in acl_of(new)
