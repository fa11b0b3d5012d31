"""What every reader of audio says of the same fault."""

from asrtool.errors import UserError


class NoTemporarySpace(UserError):
    """The machine's fault and not the audio's, so --skip-bad does not pass over it."""


def cut_short(detail: str) -> UserError:
    return UserError(f"the audio is cut short or damaged ({detail}); copy or download it again")


def no_such_track(track: int, tracks: int) -> UserError:
    return UserError(f"there is no audio track {track} among {tracks}; --track counts from 0")
