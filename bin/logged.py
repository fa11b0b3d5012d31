"""logged.py LOG COMMAND...: run a command, show its output on stderr and append it to LOG.

`tee` would hide the terminal from the command, and so its progress bars. Here a user at a terminal sees
them, and the log keeps only what stays on the screen.
"""

import errno
import os
import shlex
import signal
import subprocess
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO


def open_channel() -> tuple[int, int]:
    """The reading and writing ends of something that is a terminal only if stderr is one."""
    if not sys.stderr.isatty():
        return os.pipe()
    reader, writer = os.openpty()
    tty.setraw(writer)
    termios.tcsetwinsize(writer, termios.tcgetwinsize(sys.stderr))
    return reader, writer


def chunks(reader: int) -> Iterator[bytes]:
    try:
        while chunk := os.read(reader, 65536):
            yield chunk
    except OSError as error:
        if error.errno != errno.EIO:  # how a terminal ends on Linux
            raise


def append(log: BinaryIO, *lines: bytes) -> None:
    with suppress(OSError):  # a full disk is for the command to report
        log.writelines(line + b"\n" for line in lines)


def run(log_path: str, command: list[str]) -> int:
    reader, writer = open_channel()
    with open(log_path, "ab", buffering=0) as log:
        append(log, os.fsencode(f"# {time.strftime('%Y-%m-%d %H:%M:%S')} {shlex.join(command)}"))
        process = subprocess.Popen(command, stdout=writer, stderr=writer)
        os.close(writer)
        # Outlive the command, which may save a checkpoint first. Ctrl-C reaches it without our help.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for forwarded in (signal.SIGTERM, signal.SIGUSR1):
            signal.signal(forwarded, lambda number, _: process.send_signal(number))

        unfinished = b""
        for chunk in chunks(reader):
            sys.stderr.buffer.write(chunk)
            sys.stderr.buffer.flush()
            # A progress bar redraws its line after a carriage return.
            *lines, unfinished = (line.rpartition(b"\r")[2] for line in (unfinished + chunk).split(b"\n"))
            append(log, *lines)
        if unfinished.strip():
            append(log, unfinished)

    status = process.wait()
    if status < 0:
        print(f"The command was ended by {signal.Signals(-status).name}.", file=sys.stderr)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(run(sys.argv[1], sys.argv[2:]))
