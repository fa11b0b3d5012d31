"""Error rates: alignment, statistics and reports. Nothing here imports torch."""

from asrtool.scoring.scores import error_rate

__all__ = ["error_rate"]
