"""Commands in wav.scp. A few read-only forms run by default, without a shell; others need consent."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE
from typing import BinaryIO

from asrtool.audio.samples import spool
from asrtool.errors import UserError

_NUMBER = r"-?\d+(?:\.\d+)?k?"
_FILE = r"(?P<file>[^-| ][^ ]*)"
_SOX_FORMAT = (
    rf"(?: (?:-[rbc] ?|--(?:rate|bits|channels)[ =]){_NUMBER}| -[GRDLBq]| -V\d?"
    r"| (?:-e ?|--encoding[ =])[a-z-]+| (?:-t ?|--type[ =])\.?(?:wav|wavpcm|flac|mp3|ogg|sph|raw|aiff|au))*"
)
_SOX_EFFECT = (
    rf" (?:speed|tempo|rate|remix|channels|vol|gain|norm|trim|dither)(?: (?:-[a-z]?|=?{_NUMBER}s?(?:,\d+)*))*"
)
_FFMPEG_OPTION = (
    r"(?: -(?:y|vn|nostdin|nostats|hide_banner|bitexact)| -(?:v|loglevel) \w+| -f (?:wav|mp3|flac)"
    rf"| -(?:ar|ac|ab|b:a|threads|map_metadata) {_NUMBER}| -(?:ss|t|to) [\d:.]+| -map 0(?::a)?(?::\d+)?"
    r"| -(?:acodec|c:a|codec:a) pcm_\w+)*"
)
_FLAC_OPTION = r"(?: -[cds]+| --(?:stdout|decode|silent|totally-silent))*"
# Each pattern is for a whole line, with single spaces between its words. A lookahead demands a word.
_FORMS = [
    re.compile(form)
    for form in (
        rf"flac(?=.* (?:-[cs]*d|--decode))(?=.* (?:-[ds]*c|--stdout)){_FLAC_OPTION} {_FILE}{_FLAC_OPTION}",
        rf"sph2pipe(?=.* -f (?:wav|rif))(?: -f (?:wav|rif)| -p| -c (?P<channel>[12]))* {_FILE}",
        rf"sox{_SOX_FORMAT} {_FILE}(?=.* (?:-t ?|--type[ =])\.?wav){_SOX_FORMAT} -(?:{_SOX_EFFECT})*",
        rf"ffmpeg{_FFMPEG_OPTION} -i {_FILE}(?=.* -f wav){_FFMPEG_OPTION} (?:-|pipe:1?)",
    )
]
# Words that a shell would only split and unquote.
_LITERAL = re.compile(r"""(?:[^'"\\|&;<>()$`*?\[~#]|'[^']*'|"[^"$`\\]*"|\\.)*""")
# URLs; and playlists, whose entries sox would fetch or run.
_INDIRECT = re.compile(r"^\w+://|\.(?:m3u8?|pls)(?:$|\?)", re.IGNORECASE)


@dataclass(frozen=True)
class KnownCommand:
    words: list[str]
    file: str  # its one input, absolute
    channel: int | None  # the channel that sph2pipe picks, from 0

    @property
    def program(self) -> str:
        return os.path.basename(self.words[0])

    @property
    def only_decodes(self) -> bool:
        """Whether to read the file in place of running the command: the samples are the same."""
        return self.program == "flac" or (self.program == "sph2pipe" and not shutil.which("sph2pipe"))


def is_command(entry: str) -> bool:
    return entry.endswith("|") or entry.startswith("|")


def known_command(entry: str, base: str = "") -> KnownCommand | None:
    """The parts of a line that has a known read-only form, whose input is relative to `base`."""
    line = entry.removesuffix("|")
    words = shlex.split(line) if _LITERAL.fullmatch(line) else []
    if not words:
        return None
    spaced = " ".join(word.replace(" ", "\0") for word in [os.path.basename(words[0]), *words[1:]])
    match = next(filter(None, (form.fullmatch(spaced) for form in _FORMS)), None)
    if match is None or _INDIRECT.search(match["file"]):
        return None
    position = spaced.count(" ", 0, match.start("file"))
    words[position] = os.path.join(base or os.getcwd(), words[position])
    channel = match.groupdict().get("channel")
    return KnownCommand(words, words[position], int(channel) - 1 if channel else None)


def absolute_entry(entry: str, base: str) -> str:
    """An scp entry that means the same from any working directory."""
    if not is_command(entry):
        return entry if entry.startswith("/") else os.path.join(base, entry.removeprefix("./"))
    known = known_command(entry, base)
    return f"{shlex.join(known.words)} |" if known else entry


def run_known(command: KnownCommand) -> BinaryIO:
    # The program comes from PATH, never from a folder that the data names.
    program = shutil.which(command.program)
    if program is None:
        raise UserError(f"{command.program} is not on PATH; install it, or name the audio file itself")
    return _run([program, *command.words[1:]], command.program)


def check_allowed(entry: str, allowed: bool) -> None:
    if not allowed:
        raise UserError(
            f"'{entry}' is not a known read-only command; if you trust it, run it with --allow-commands"
        )


def run_any(entry: str) -> BinaryIO:
    return _run(["bash", "-o", "pipefail", "-c", entry.strip("|")], f"'{entry}'")


def _run(words: list[str], name: str) -> BinaryIO:
    return spool(_output(words, name))


def _output(words: list[str], name: str) -> Iterator[bytes]:
    # With -R, sox's dither is the same on every run.
    environment = os.environ | {"SOX_OPTS": f"-R {os.environ.get('SOX_OPTS', '')}".strip()}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(words, stdin=DEVNULL, stdout=PIPE, stderr=log, env=environment) as process,
    ):
        assert process.stdout
        while chunk := process.stdout.read(2**20):
            yield chunk
        if status := process.wait():
            log.seek(0)
            said = " ".join(log.read().decode(errors="replace").strip().splitlines()[-2:])
            raise UserError(f"{name} failed with exit status {status}: {said or 'it gave no reason'}")
