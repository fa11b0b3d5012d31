"""Scoring one system against the reference."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Literal, NamedTuple, TypeVar

from asrtool.errors import UserError, name_some
from asrtool.scoring.alignment import Tokens, align, count_edits
from asrtool.scoring.costs import CORRECT, Costs, Counts, Step
from asrtool.scoring.processes import map_parts
from asrtool.scoring.rules import Rules, Unit
from asrtool.scoring.transcripts import Transcripts
from asrtool.text.normalize import fold_pair, nfc

T = TypeVar("T")
Mode = Literal["strict", "present", "all"]

# A change of rules is suggested when it removes this share of the errors in a sample of this size.
WORTH_SUGGESTING = 0.05
SAMPLE_UTTERANCES, SAMPLE_CHARACTERS = 100, 1000


class Totals(NamedTuple):
    total: int
    substitutions: int
    deletions: int
    insertions: int

    @classmethod
    def of(cls, counts: Sequence[Counts]) -> "Totals":
        return cls(*(sum(map(itemgetter(column), counts)) for column in range(4)))

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def rate(self) -> float:
        """In percent. Against an empty reference, each insertion counts as 100."""
        return 100 * self.errors / max(self.total, 1)

    def as_dict(self) -> dict[str, float]:
        kinds = {"sub": self.substitutions, "del": self.deletions, "ins": self.insertions}
        return {"rate": self.rate, "errors": self.errors, "total": self.total, **kinds}


@dataclass(frozen=True)
class ScoredSystem:
    """One system's transcripts beside the reference's. What follows from them is worked out on demand."""

    name: str
    ids: Sequence[str]
    references: Sequence[str]
    hypotheses: Sequence[str]
    rules: Rules
    markup: tuple[bool, bool] = (False, False)  # whether it is read in the reference, and in the hypothesis
    missing: Sequence[str] = ()
    extra: Sequence[str] = ()  # hypotheses that have no reference
    processes: int = 1  # to count errors in

    @cached_property
    def counts(self) -> list[Counts]:
        plain = self.rules.plain_words and not any(self.markup)
        if_equal = (lambda text: (len(text.split()), 0, 0, 0)) if plain else None
        return map_parts(partial(self._compare_each, count_edits, if_equal), len(self.ids), self.processes)

    @cached_property
    def alignments(self) -> list[list[Step]]:
        return self._compare_each(align, None, slice(0, None))

    @cached_property
    def totals(self) -> Totals:
        return Totals.of(self.counts)

    @cached_property
    def wrong(self) -> list[int]:
        """The positions of the utterances that have an error."""
        return [index for index, counts in enumerate(self.counts) if counts[1] or counts[2] or counts[3]]

    @cached_property
    def confusions(self) -> Counter[Step]:
        return Counter(step for index in self.wrong for step in self.alignments[index] if step[0] != CORRECT)

    def group(self, names: Iterable[str]) -> dict[str, list[Counts]]:
        """The utterances' counts, gathered under the name given for each."""
        groups: dict[str, list[Counts]] = {}
        for name, counts in zip(names, self.counts, strict=True):
            groups.setdefault(name, []).append(counts)
        return groups

    def _compare_each(
        self, compare: Callable[[Tokens, Tokens, Costs], T], if_equal: Callable[[str], T] | None, part: slice
    ) -> list[T]:
        """Make each pair into tokens and compare them. `if_equal` is a short cut for equal texts."""
        split_reference, split_hypothesis = map(self.rules.splitter, self.markup)
        folding = not (self.rules.case_sensitive or self.rules.normalizer)  # which folds in its own way
        split_alike = self.markup[0] == self.markup[1]
        costs = self.rules.costs
        results = []
        try:
            for reference, hypothesis in zip(self.references[part], self.hypotheses[part], strict=True):
                if if_equal and reference == hypothesis:
                    results.append(if_equal(reference))
                    continue
                if folding and reference.isascii() and hypothesis.isascii():
                    reference, hypothesis = reference.lower(), hypothesis.lower()
                elif folding:
                    reference, hypothesis = fold_pair(reference, hypothesis)
                said = split_reference(reference)
                heard = said if split_alike and hypothesis == reference else split_hypothesis(hypothesis)
                results.append(compare(said, heard, costs))
        except UserError as error:
            key = self.ids[part.start + len(results)]
            raise UserError(f"{self.name} or its reference, at {key}: {error}") from None
        return results

    @cached_property
    def notes(self) -> list[str]:
        """What a reader of the rate should know."""
        notes = []
        if self.extra:
            notes.append(f"not scored, as they have no reference: {name_some(self.extra)}")
        sample = lenient = self._sample()
        # Each change is tried on top of the last, as case can hide the errors of punctuation.
        for rules, cause in (
            (replace(self.rules, case_sensitive=False), "case; leave out --case-sensitive"),
            (replace(self.rules, case_sensitive=False, normalize=True), "punctuation; --normalize drops it"),
        ):
            if rules != lenient.rules and not rules.normalizer:
                strict, lenient = lenient, replace(sample, rules=rules)
                share = (strict.totals.errors - lenient.totals.errors) / max(sample.totals.errors, 1)
                if share >= WORTH_SUGGESTING:
                    notes.append(f"about {share:.0%} of the errors come from {cause}")
        as_mixed = replace(sample, hypotheses=sample.references, rules=replace(self.rules, unit="mixed"))
        is_ascii = all(map(str.isascii, sample.references))
        if self.rules.unit == "word" and not is_ascii and as_mixed.totals.total > 4 * sample.totals.total:
            notes.append(
                "the reference seems to have no spaces between words; try --unit char or --unit mixed"
            )
        return notes

    def _sample(self) -> "ScoredSystem":
        """The beginnings of some wrong utterances, spread over the set."""
        chosen = self.wrong[:: len(self.wrong) // SAMPLE_UTTERANCES + 1]

        def beginnings(texts: Sequence[str]) -> list[str]:
            # Alternatives cannot be cut short.
            return [texts[i] if "{" in texts[i] else texts[i][:SAMPLE_CHARACTERS] for i in chosen]

        ids = [self.ids[i] for i in chosen]
        return replace(
            self, ids=ids, references=beginnings(self.references), hypotheses=beginnings(self.hypotheses)
        )


def score_system(
    reference: Transcripts, hypothesis: Transcripts, rules: Rules, mode: Mode = "strict", processes: int = 1
) -> ScoredSystem:
    """Pair the transcripts by id. `mode` says what becomes of a reference that has no hypothesis."""
    said, heard = reference.texts, hypothesis.texts
    ids, missing, extra = list(said), [], []
    if ids == list(heard):  # the usual case, which needs no look-ups
        references, hypotheses = list(said.values()), list(heard.values())
    else:
        unscored = {segment.id for segment in reference.segments}
        missing = [key for key in said if key not in heard]
        extra = [key for key in heard if key not in said and key not in unscored]
        if missing and (mode == "strict" or (len(missing) == len(said) and (extra or mode == "present"))):
            raise UserError(_explain_missing(reference, hypothesis, missing, extra))
        if mode == "present":
            ids = [key for key in said if key in heard]
        references, hypotheses = [said[key] for key in ids], [heard.get(key, "") for key in ids]
    markup = (rules.sclite or reference.is_nist, rules.sclite or hypothesis.is_nist)
    return ScoredSystem(
        hypothesis.name, ids, references, hypotheses, rules, markup, missing, extra, processes
    )


def _explain_missing(
    reference: Transcripts, hypothesis: Transcripts, missing: list[str], extra: list[str]
) -> str:
    if extra and len(missing) == len(reference.texts):
        return (
            f"{hypothesis.name}: no id is in the reference. Read as {hypothesis.format}, it has "
            f"{name_some(extra, 2)}; read as {reference.format}, {reference.name} has "
            f"{name_some(missing, 2)}. Check that they are the same set, "
            "or give --ref-format and --hyp-format"
        )
    return (
        f"{hypothesis.name}: no hypothesis for {len(missing)} of {len(reference.texts)} utterances: "
        f"{name_some(missing)}. Decode them, count them as deleted with --mode all, or leave them "
        "out with --mode present. To join shards, give one quoted pattern such as 'text.*'"
    )


def count_errors(references: Iterable[str], hypotheses: Iterable[str], rules: Rules) -> Totals:
    said, heard = ([nfc(text) for text in texts] for texts in (references, hypotheses))
    return ScoredSystem("", [""] * len(said), said, heard, rules).totals


def error_rate(references: Sequence[str], hypotheses: Sequence[str], unit: Unit) -> float:
    """The error rate in percent, pooled over utterances, with the defaults of `asrtool score`."""
    return count_errors(references, hypotheses, Rules(unit)).rate
