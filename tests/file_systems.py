"""Access control lists, and mocks of file systems that refuse what a local disk allows."""

import builtins
import errno
import fcntl
import io
import os
import shutil
import stat
import subprocess

import pytest

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
needs_acls = pytest.mark.skipif(shutil.which("setfacl") is None, reason="needs setfacl")


def refuse(*_, **__):
    raise PermissionError(errno.EPERM, "Operation not permitted")


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def set_acl(path, entries):
    subprocess.run(["setfacl", "--set", entries, path], check=True)


def acl_of(path):
    return subprocess.check_output(["getfacl", "-cnpE", path], text=True).split()


def without_chmod(monkeypatch):
    """As FAT, and many mounted shares."""
    for name in ("chmod", "fchmod", "fchown", "setxattr", "link"):
        monkeypatch.setattr(os, name, refuse)


def as_smb_share(monkeypatch, refuses="read"):
    """Locks are mandatory: no other descriptor may read a file under an exclusive one, or even open it."""
    holders, flock, builtin_open = {}, fcntl.flock, builtins.open

    def check(descriptor):
        if holders.get(os.fstat(descriptor).st_ino, descriptor) != descriptor:
            raise PermissionError(errno.EACCES, "Permission denied")

    class SharedFile(io.FileIO):
        def readinto(self, buffer):
            check(self.fileno())
            return super().readinto(buffer)

        def readall(self):
            check(self.fileno())
            return super().readall()

    def share_open(file, mode="r", *arguments, **options):
        if mode not in ("rb", "r+b"):
            return builtin_open(file, mode, *arguments, **options)
        if refuses == "open" and not isinstance(file, int) and os.stat(file).st_ino in holders:
            raise PermissionError(errno.EACCES, "Permission denied")
        return (io.BufferedRandom if "+" in mode else io.BufferedReader)(SharedFile(file, mode))

    def mandatory_flock(file, operation):
        # The record goes first, so that whoever has waited for the lock may read at once.
        if operation & fcntl.LOCK_UN:
            holders.pop(os.fstat(file.fileno()).st_ino, None)
        flock(file, operation)
        if operation & fcntl.LOCK_EX:
            holders[os.fstat(file.fileno()).st_ino] = file.fileno()

    monkeypatch.setattr(fcntl, "flock", mandatory_flock)
    monkeypatch.setattr(builtins, "open", share_open)
    monkeypatch.setattr(os, "link", refuse)


AWKWARD = {
    "no chmod": without_chmod,
    "smb": as_smb_share,
    "no second open": lambda monkeypatch: as_smb_share(monkeypatch, refuses="open"),
}
