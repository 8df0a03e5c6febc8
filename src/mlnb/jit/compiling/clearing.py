"""Removing the entries of other versions of mlnb, Numba or Python from the kernel cache."""

import contextlib
import re
from pathlib import Path

from mlnb.jit.kernel_cache import folder_of, root

# The cache's folder may hold anything, so only a path of exactly this form is taken for an entry.
_ENTRY = re.compile(
    r"[a-z]+-\d+[a-z]*-numba-[^/]+/(?P<module>mlnb(\.\w+)+)-[0-9a-f]{16}/\w+-[0-9a-f]{16}\.nbc"
)


def clear_old_entries() -> int:
    """Returns how many were removed. Those that this user may not remove stay."""
    cache, removed = root().resolve(), 0
    for path in list(cache.glob("*-numba-*/mlnb.*/*.nbc")):
        entry = _ENTRY.fullmatch(path.relative_to(cache).as_posix())
        if entry and path.resolve() == path and not _is_current(path.parent, entry["module"]):
            with contextlib.suppress(OSError):
                path.unlink()
                removed += 1
                # These fail unless the folder is empty.
                path.parent.rmdir()
                path.parent.parent.rmdir()
    return removed


def _is_current(folder: Path, module: str) -> bool:
    try:
        return folder.parts[-2:] == folder_of(module).parts[-2:]
    except FileNotFoundError:
        # This version has no such module.
        return False
