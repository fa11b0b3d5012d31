"""A system's result, as a JSON object and as Kaldi's lines."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from asrtool.scoring.scores import Score

Summary = dict[str, Any]


def summarise(score: Score) -> Summary:
    return {
        "system": score.name,
        "unit": score.rules.unit,
        "label": score.rules.label,
        **score.totals.as_dict(),
        "utterances": len(score.ids),
        "wrong_utterances": len(score.wrong),
        "missing": len(score.missing),
        "partial": bool(score.missing) and score.missing[0] not in score.ids,
        "applied": score.rules.describe() + (["markup read"] if any(score.markup) else []),
        "notes": score.notes,
    }


def add_statistics(
    summaries: Sequence[Summary], scores: Sequence[Score], speakers: Mapping[str, str]
) -> None:
    """Give each system its interval, and each after the first its comparison with the first."""
    from asrtool.scoring.statistics import compare, rate_interval  # numpy is slow to import

    for summary, score in zip(summaries, scores, strict=True):
        if interval := rate_interval(score, speakers):
            summary["interval"] = asdict(interval)
        if score is not scores[0] and (comparison := compare(score, scores[0], speakers)):
            summary["comparison"] = asdict(comparison)


def format_lines(summaries: Sequence[Summary]) -> str:
    """compute-wer's three lines for each system, then ours. Among several, each rate names its system."""
    blocks = []
    for summary in summaries:
        wrong, utterances = summary["wrong_utterances"], summary["utterances"]
        lines = [
            "%{label} {rate:.2f} [ {errors} / {total}, {ins} ins, {del} del, {sub} sub ]".format_map(summary)
            + (" [PARTIAL]" if summary["missing"] else "")
            + (f" {summary['system']}" if len(summaries) > 1 else ""),
            f"%SER {100 * wrong / utterances:.2f} [ {wrong} / {utterances} ]",
            f"Scored {utterances} sentences, {summary['missing']} not present in hyp.",
            f"Applied: {', '.join(summary['applied'])}.",
        ]
        if "interval" in summary:
            line = "95% interval: {low:.2f} to {high:.2f}, resampling {blocks} {by}s."
            lines.append(line.format_map(summary["interval"]))
        if "comparison" in summary:
            line = (
                "Against {baseline}: {difference:+.2f} "
                "({interval[low]:+.2f} to {interval[high]:+.2f}), p = {p_value:.4f}."
            )
            lines.append(line.format_map(summary["comparison"]))
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def format_json(summaries: Sequence[Summary]) -> str:
    """One object for one system, and a list for several."""
    import json

    return json.dumps(summaries[0] if len(summaries) == 1 else summaries, ensure_ascii=False, indent=2) + "\n"
