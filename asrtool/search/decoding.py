"""From a model's heads and the search options to hypotheses."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from asrtool.errors import UserError
from asrtool.models.model import Model
from asrtool.search.beam import Hypothesis, Scorer, Weighted, beam_search, score_transcripts, shortlist_size
from asrtool.search.ctc import CtcPrefixScorer, greedy_ctc
from asrtool.search.frames import FrameSearch
from asrtool.search.fusion import NO_FUSION, Fusion
from asrtool.search.hotwords import CANDIDATES
from asrtool.search.options import DecodeConfig
from asrtool.search.prompted import NO_HINTS, Hints, PromptedScorer, check_prompt, prompted_decoder
from asrtool.search.rescoring import Member
from asrtool.search.surprise import ExcessSurprise
from asrtool.search.transducer import TransducerPrefixScorer, greedy_transducer
from asrtool.tensors import Padded, pad

DECODER_HOTWORD_SHARE = 0.6  # of the boost, for a decoder alone, which is not bound to account for each frame

Lists = list[list[Hypothesis]]  # each utterance's hypotheses, best first


def search_weights(model: Model, config: DecodeConfig, ensemble: Sequence[Model] = ()) -> dict[str, float]:
    """Each head's share of a model's score. Options that the models cannot follow are refused."""
    weights, models = config.head_weights(model), (model, *ensemble)
    if config.ctc_weight not in (None, *(config.head_weights(each).get("ctc", 0) for each in models)):
        heads = "only a CTC head" if model.ctc else "no CTC head"
        raise UserError(f"ctc_weight is {config.ctc_weight}, but this model has {heads}; leave it out")
    if config.search == "rescore" and not all(each.ctc and each.decoder for each in models):
        raise UserError(
            "search rescore needs a model with a CTC head and an attention decoder; use search beam"
        )
    check_prompt(model, config)
    return weights


def search(
    model: Model,
    encoded: Padded,
    config: DecodeConfig,
    fusion: Fusion = NO_FUSION,
    others: Sequence[Padded] = (),
    hints: Hints = NO_HINTS,
) -> Lists:
    """`others` are the ensemble's encoder outputs. A list is empty when nothing fits the length limits."""
    weights = search_weights(model, config, fusion.ensemble)
    members = [(model, encoded), *zip(fusion.ensemble, others, strict=True)]
    if config.search == "greedy":
        return _greedy(model, encoded, config, weights, hints)
    if fusion.searches_words(model, config):
        return FrameSearch(model, fusion.lexicon.tokenizer, config, fusion).search(members)
    lists = _label_search(members, config, fusion, hints)
    if lm := fusion.word_lm:
        lm.check_language(lm.tokenizer.decode(ranked[0].tokens) for ranked in lists if ranked)
    return [ranked[: config.nbest] for ranked in lists]


def _label_search(members: Sequence[Member], config: DecodeConfig, fusion: Fusion, hints: Hints) -> Lists:
    """A language model over words can only rank the finished hypotheses."""
    word_lm = fusion.word_lm if config.lm_weight else None
    wide = config.model_copy(update={"nbest": config.beam})
    if config.search == "rescore":
        first_pass = _beam(members, wide.model_copy(update={"ctc_weight": 1}), fusion, hints)
        lists = _rescore(members, first_pass, config, fusion)
    else:
        lists = _beam(members, wide if word_lm else config, fusion, hints)
    if not word_lm:
        return lists
    every = [h for hypotheses in lists for h in hypotheses]
    texts = [word_lm.tokenizer.decode(h.tokens) for h in every]
    scores = (
        h.score + config.lm_weight * log_prob / (len(h.tokens) + 1 if config.per_token else 1)
        for h, log_prob in zip(every, word_lm.log_probs(texts), strict=True)
    )
    return _rank(lists, list(scores))


def _greedy(
    model: Model, encoded: Padded, config: DecodeConfig, weights: dict[str, float], hints: Hints
) -> Lists:
    if model.transducer and "transducer" in weights:
        return [[best] for best in greedy_transducer(encoded, model.transducer, _max_tokens(encoded, config))]
    if model.ctc and "ctc" in weights:
        return [[best] for best in greedy_ctc(model.ctc(encoded), model.vocabulary.blank)]
    narrow = config.model_copy(update={"beam": 1, "per_token": False})
    return _beam([(model, encoded)], narrow, NO_FUSION, hints)


def _max_tokens(encoded: Padded, config: DecodeConfig) -> Tensor:
    return (encoded.lengths.double() * config.max_length_ratio).long().clamp(min=1)


def _beam(members: Sequence[Member], config: DecodeConfig, fusion: Fusion, hints: Hints) -> Lists:
    (model, encoded), scorers = members[0], _scorers(members, config, fusion, hints)
    # A leader that has control tokens of its own says which they are, and takes them out of the results.
    prompted = leader if isinstance(leader := scorers[0].scorer, PromptedScorer) else None
    max_tokens = _max_tokens(encoded, config)
    for each, _ in members:
        if each.decoder and each.decoder.max_tokens and "decoder" in config.head_weights(each):
            max_tokens = max_tokens.clamp(max=each.decoder.max_tokens)
    max_tokens = prompted.limit(max_tokens) if prompted else max_tokens
    min_tokens = (encoded.lengths.double() * config.min_length_ratio).long().minimum(max_tokens)
    lists = beam_search(
        encoded,
        scorers,
        model.vocabulary,
        min_tokens,
        max_tokens,
        config.beam,
        config.nbest,
        config.penalty,
        config.per_token,
        prompted.text_ids if prompted else None,
    )
    return prompted.interpret(lists) if prompted else lists


def _scorers(members: Sequence[Member], config: DecodeConfig, fusion: Fusion, hints: Hints) -> list[Weighted]:
    """The mean of the models' scores, and what is fused with it."""
    if fusion.ensemble or fusion.token_lm is not None:  # other models would not agree on timestamps
        config = config.model_copy(update={"timestamps": False})
    heads: list[Weighted] = []
    ctcs: list[Weighted] = []
    for model, encoded in members:
        for name, weight in config.head_weights(model).items():
            scorer = _head_scorer(model, name, config, hints)
            (ctcs if name == "ctc" else heads).append(
                Weighted(scorer, weight / len(members), encoded=encoded)
            )
    if not ctcs and not any(model.transducer for model, _ in members):
        config = config.model_copy(update={"hotword_boost": DECODER_HOTWORD_SHARE * config.hotword_boost})
    fused = _fused_scorers(config, fusion)
    if not heads:
        return [*ctcs, *fused]
    # CTC scores only a shortlist, which must follow the audio however little weight the other heads have.
    if fused:
        heads[0] = heads[0]._replace(stands_in=sum(ctc.weight for ctc in ctcs))
    return [*heads, *fused, *(ctc._replace(candidates=shortlist_size(config.beam)) for ctc in ctcs)]


def _head_scorer(model: Model, name: str, config: DecodeConfig, hints: Hints) -> Scorer:
    head = getattr(model, name)
    if name == "ctc":
        return CtcPrefixScorer(head, model.vocabulary)
    if name == "transducer":
        return TransducerPrefixScorer(head)
    return PromptedScorer(decoder, config, hints) if (decoder := prompted_decoder(model)) else head


def _fused_scorers(config: DecodeConfig, fusion: Fusion) -> list[Weighted]:
    scorers = []
    if fusion.token_lm is not None and config.lm_weight:
        scorers.append(Weighted(ExcessSurprise(fusion.token_lm), config.lm_weight))
    if fusion.hotwords is not None and config.hotword_boost:
        # The search waits for one more phrase. To wait for any number would seek out loops of them.
        headroom = config.hotword_boost * fusion.hotwords.greatest
        candidates = max(CANDIDATES, shortlist_size(config.beam))
        scorers.append(Weighted(fusion.hotwords, config.hotword_boost, candidates, headroom=headroom))
    return scorers


def _rescore(members: Sequence[Member], lists: Lists, config: DecodeConfig, fusion: Fusion) -> Lists:
    """Rank CTC's n-best lists by the joint score, with one teacher-forced pass of each decoder."""
    owners = [index for index, hypotheses in enumerate(lists) for _ in hypotheses]
    if not owners:
        return lists
    every, model = [h for hypotheses in lists for h in hypotheses], members[0][0]
    targets = pad([torch.tensor(h.tokens, dtype=torch.long) for h in every]).to(model.device)
    # Both passes have the penalty and the fused scores in full, so their weighted mean has too.
    second = (config.penalty * targets.lengths.double()).to(model.device)
    for each, encoded in members:
        assert each.decoder
        repeated = Padded(encoded.values[owners], encoded.lengths[owners])
        second -= each.decoder.loss(repeated, targets, smooth=False) / len(members)
    for fused in _fused_scorers(config, fusion):
        second += fused.weight * score_transcripts(fused.scorer, repeated, targets, model.vocabulary.end)
    share = config.head_weights(model).get("ctc", 0)
    pairs = zip(every, second.tolist(), strict=True)
    return _rank(lists, [share * h.score + (1 - share) * score for h, score in pairs])


def _rank(lists: Lists, scores: list[float]) -> Lists:
    """Sort by new scores, which are given for one list after another."""
    remaining = iter(scores)
    rescored = [[replace(h, score=next(remaining)) for h in hypotheses] for hypotheses in lists]
    return [sorted(hypotheses, key=lambda h: -h.score) for hypotheses in rescored]
