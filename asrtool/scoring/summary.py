"""A system's result, as a JSON object and as Kaldi's lines."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from asrtool.scoring.scores import ScoredSystem

Summary = dict[str, Any]

SIGNIFICANT = 0.05


def summarise(system: ScoredSystem) -> Summary:
    return {
        "system": system.name,
        "unit": system.rules.unit,
        "label": system.rules.label,
        **system.totals.as_dict(),
        "utterances": len(system.ids),
        "wrong_utterances": len(system.wrong),
        "missing": len(system.missing),
        "partial": bool(system.missing) and system.missing[0] not in system.ids,
        "applied": system.rules.describe() + (["markup read"] if any(system.markup) else []),
        "notes": system.notes,
    }


def add_statistics(
    summaries: Sequence[Summary], systems: Sequence[ScoredSystem], speakers: Mapping[str, str]
) -> None:
    """Give each system its interval, and each after the first its comparison with the first."""
    from asrtool.scoring.statistics import compare, rate_interval  # numpy is slow to import

    for summary, system in zip(summaries, systems, strict=True):
        if interval := rate_interval(system, speakers):
            summary["interval"] = asdict(interval)
        if system is not systems[0] and (comparison := compare(system, systems[0], speakers)):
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
        if comparison := summary.get("comparison"):
            line = "Against {baseline}: {difference:+.2f} ({interval[low]:+.2f} to {interval[high]:+.2f})"
            lines.append(f"{line.format_map(comparison)}, {format_p(comparison)}.")
            if warning := too_few_to_test(comparison):
                lines.append(warning)
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def format_p(comparison: Summary) -> str:
    sign = "≤" if comparison["p_value"] <= comparison["p_floor"] else "="
    return f"p {sign} {comparison['p_value']:.4f}"


def too_few_to_test(comparison: Summary) -> str | None:
    if comparison["p_floor"] < SIGNIFICANT:
        return None
    blocks = "{blocks} {by}s".format_map(comparison["interval"])
    return f"{blocks} are too few for p to fall below {SIGNIFICANT}, however large the difference."


def format_json(summaries: Sequence[Summary]) -> str:
    """One object for one system, and a list for several."""
    import json

    return json.dumps(summaries[0] if len(summaries) == 1 else summaries, ensure_ascii=False, indent=2) + "\n"
