"""Who may read the models. They tell which users ran a tool, and with what, so only Galaxy's user should."""

import os
import pwd
import stat
import struct
from contextlib import suppress
from pathlib import Path

from galaxy_rf_destinations.config import Config
from galaxy_rf_destinations.core.directories import account_name
from galaxy_rf_destinations.core.errors import InputError

Readers = tuple[int, ...]  # user ids, besides root and the account that writes

# Linux's layout of a POSIX ACL: a version, then entries of tag, permissions and id, sorted by tag and id.
_ACL = "system.posix_acl_access"
_ACL_HEADER = struct.pack("<I", 2)
_ACL_ENTRY = struct.Struct("<HHI")
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20
_READ, _WRITE, _NO_ID = 4, 2, 0xFFFFFFFF


def readers(config: Config, config_file: Path | None = None) -> Readers:
    """`galaxy_user`, or else those who could replace the models or the configuration anyway, or else `galaxy`."""
    if config.galaxy_user:
        return (_uid(config.galaxy_user),)
    paths = [config.data_dir, *([config_file.absolute()] if config_file else [])]
    if found := owners(*paths, *(path.parent for path in paths)):
        return found
    with suppress(KeyError):
        return (pwd.getpwnam("galaxy").pw_uid,)
    return ()


def owners(*paths: Path) -> Readers:
    """Other than root."""
    uids = []
    for path in paths:
        with suppress(OSError):
            uids.append(path.stat().st_uid)
    return tuple(dict.fromkeys(filter(None, uids)))


def _uid(account: str) -> int:
    try:
        return pwd.getpwnam(account).pw_uid
    except (KeyError, ValueError):
        if account.isdecimal() and int(account) < _NO_ID:
            return int(account)
        raise InputError(f"galaxy_user is {account}, which is no account here; write its name or its number") from None


def restrict(descriptor: int, allowed: Readers) -> None:
    """Root gives the file away, which works on any file system. Any further reader needs an ACL."""
    if allowed and os.geteuid() == 0:
        with suppress(OSError):  # NFS may not trust root
            os.fchown(descriptor, allowed[0], -1)
    others = sorted(set(allowed) - {0, os.fstat(descriptor).st_uid})
    if not others:
        os.fchmod(descriptor, 0o600)
        return
    entries = [(_OWNER, _READ | _WRITE, _NO_ID), *((_USER, _READ, uid) for uid in others)]
    entries += [(_GROUP, 0, _NO_ID), (_MASK, _READ, _NO_ID), (_OTHERS, 0, _NO_ID)]
    try:
        os.setxattr(descriptor, _ACL, _ACL_HEADER + b"".join(_ACL_ENTRY.pack(*entry) for entry in entries))
    except PermissionError:
        raise
    except OSError as error:
        raise InputError(
            f"cannot let {' and '.join(map(account_name, others))} read the models, as their file system refuses an "
            f"ACL ({error.strerror}); set galaxy_user, and train as that account or as root"
        ) from None


def restrict_stored(path: Path, allowed: Readers) -> None:
    """For a file that an earlier release left open, or that was written for other readers."""
    if not stat.S_ISREG(path.lstat().st_mode):
        return
    try:
        # Root must not give away whatever a link points to.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            restrict(descriptor, allowed)
        finally:
            os.close(descriptor)
    except PermissionError:  # another account's file, which may be right as it is
        if path.stat().st_mode & stat.S_IROTH or not all(can_read(uid, path) for uid in allowed):
            owner = account_name(path.stat().st_uid)
            raise InputError(f"cannot set who may read {path}, which belongs to {owner}; train as root") from None


def can_read(uid: int, path: Path) -> bool:
    status = path.stat()
    if uid in (0, status.st_uid) or status.st_mode & stat.S_IROTH:
        return True
    try:
        entries = _ACL_ENTRY.iter_unpack(os.getxattr(path, _ACL)[len(_ACL_HEADER) :])
    except OSError:
        return False
    return bool(status.st_mode & stat.S_IRGRP) and (_USER, _READ, uid) in entries  # the group's bits are the mask
