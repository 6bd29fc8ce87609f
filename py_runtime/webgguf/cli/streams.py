"""The standard streams, as a command needs them on every system."""

import io
import os
import stat
import struct
import sys


def use_utf8() -> None:
    """Windows gives a pipe or a file its code page, which cannot spell most answers. A terminal keeps its own."""
    for stream in sys.stdin, sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            errors = "replace" if stream.errors == "strict" else stream.errors
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors=errors)


def input_is_waiting() -> bool:
    """Whether a pipe or a file on standard input has bytes. It takes none, since they may be a later command's."""
    try:
        status = os.fstat(0)
        if stat.S_ISREG(status.st_mode):
            return os.lseek(0, 0, os.SEEK_CUR) < status.st_size
        return not os.isatty(0) and _bytes_in_pipe() > 0
    except OSError:
        return False


def _bytes_in_pipe() -> int:
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        return _winapi.PeekNamedPipe(msvcrt.get_osfhandle(0))[0]
    import fcntl
    import termios

    return int(struct.unpack("i", fcntl.ioctl(0, termios.FIONREAD, bytes(4)))[0])
