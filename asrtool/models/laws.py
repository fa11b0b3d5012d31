"""The laws that parts keep, as checks for a test to call. A broken law raises `AssertionError`.

A check that takes a part's config builds it with random weights. Small sizes make it quick.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.testing import assert_close

from asrtool.attention.recurrent import Attention
from asrtool.features.normalize import Normalization, Normalizer
from asrtool.models.encoder import Encoder
from asrtool.models.head import Head, token_weights
from asrtool.models.live import LiveEncoder
from asrtool.models.subsamplers import NoSubsamplerConfig
from asrtool.tensors import Padded, map_tensors, pad, reorder
from asrtool.text.tokens import Vocabulary

Part = TypeVar("Part", bound=nn.Module)
VOCABULARY = Vocabulary(size=5, blank=0, start=2, end=2)


def check_encoder(config: Any, input_dim: int = 16) -> None:
    """For a front end or an encoder: what it declares is true, and neither batch nor padding matters."""
    encoder = perturb(config.build(input_dim))
    stride = encoder.stride
    lengths = _possible(encoder, [10 * stride + 1, 7 * stride + 2, 2 * stride, 2 * stride - 1])
    frames = random_frames(lengths, input_dim)
    with torch.no_grad():
        together = encoder(frames)
        assert together.values.size(2) == encoder.dim, "`dim` is not the output's width"
        assert together.lengths.equal(encoder.output_lengths(frames.lengths)), "`output_lengths` is wrong"
        for row, length in enumerate(lengths):
            single = encoder(alone(frames, row))
            assert single.values.size(1) == together.lengths[row], "the lengths are not the real ones"
            # A causal front end gives one more frame, for the inputs after its last stride.
            most = -(-(encoder.window or length) // stride) + (encoder.lookahead == 0 and stride > 1)
            assert single.values.size(1) <= most, "`stride` is too large"
            _assert_same(alone(together, row).values, single.values, "batch or padding changes the output")
        if encoder.context is not None:
            _check_context(encoder, encoder.context, input_dim)
    longer = Padded(F.pad(frames.values, (0, 0, 0, 24), value=1e4), frames.lengths)
    width = together.values.size(1)

    def train_on(batch: Padded) -> tuple[Tensor, list[Tensor]]:
        trained = _training(deepcopy(encoder))
        torch.manual_seed(0)  # for the sizes of chunks
        return trained(batch).zero_padding()[:, :width], list(trained.buffers())

    _assert_same(train_on(longer), train_on(frames), "padding changes the output or statistics in training")


def _check_context(encoder: Encoder, context: int, input_dim: int) -> None:
    middle = context // encoder.stride + 2
    centre = middle * encoder.stride
    length = 2 * centre + 1
    if length > (encoder.max_frames or length):
        return
    frames, changed = (random_frames([length], input_dim, seed=seed) for seed in (0, 1))
    near = slice(centre - context, centre + context + 1)
    changed.values[:, near] = frames.values[:, near]
    before, after = (encoder(x).values[:, middle] for x in (frames, changed))
    _assert_same(after, before, "the output reads frames beyond `context`")


def check_export(config: Any, input_dim: int = 16, front_end: Any = None) -> None:
    """`torch.export` takes an encoder, and the program is right at other lengths and batch sizes."""
    parts = [front_end.build(input_dim)] if front_end else []
    parts.append(config.build(parts[0].dim if parts else input_dim))
    stack, stride = perturb(nn.Sequential(*parts)), parts[0].stride

    def batch(*lengths: int) -> Padded:
        frames = random_frames(_possible(parts[0], [n * stride + 1 for n in lengths]), input_dim)
        return Padded(frames.values[:, :-2].contiguous(), frames.lengths)

    free = torch.export.Dim.DYNAMIC
    shapes = Padded({0: free, 1: free}, {0: free})  # type: ignore[arg-type]
    program = torch.export.export(stack, (batch(13, 9, 7),), dynamic_shapes=(shapes,)).module()
    for frames in (batch(9), batch(20, 6), batch(11, 24, 5, 24, 8)):
        _assert_same(program(frames).zero_padding(), stack(frames).zero_padding(), "the export differs")


@torch.no_grad()
def check_streaming(
    config: Any, chunk: int, input_dim: int = 16, front_end: Any = None, normalize: Normalization = "none"
) -> None:
    """Chunk by chunk, alone or in a batch, an encoder gives its output for the whole, from a bounded state.

    If the encoder has a chunk mask, the config must give it chunks of this size in evaluation.
    """
    front = perturb((front_end or NoSubsamplerConfig()).build(input_dim))
    encoder, normalizer = perturb(config.build(front.dim)), Normalizer(normalize, input_dim, causal=True)
    live, size = LiveEncoder(normalizer, front, encoder, chunk), chunk * encoder.stride * front.stride
    features = random_frames([6 * size + 11, 4 * size + 7, 2 * size + 16, 11], input_dim)
    whole = encoder(front(normalizer(features)))
    together = live.encode([row[:length] for row, length in zip(*features, strict=True)])
    for row in range(len(features.lengths)):
        _assert_same(alone(together, row), alone(whole, row), "chunks differ from the whole")

    state, blank = live.start(), map_tensors(torch.zeros_like, encoder.start())
    chunks: list[Tensor] = []
    for frames in alone(features, 0).values[0].split(3):
        state = live.add(state, frames)
        while live.missing(state) <= 0:
            before = map_tensors(torch.clone, state.encoder)
            encoded, (after,) = live.step([state])
            _assert_same(state.encoder, before, "`step` changes the state that it is given")
            _assert_same(map_tensors(torch.zeros_like, after.encoder), blank, "the state changes its shape")
            state, chunks = after, [*chunks, encoded.values[0]]
    _assert_same(torch.cat(chunks), whole.values[0, : chunk * len(chunks)], "a chunk reads later frames")


def check_head(head: Head, encoder_dim: int) -> None:
    """Separate batches add up to the loss and the gradient of one large batch."""
    head, encoded = _training(head), random_frames([11, 7, 4], encoder_dim, garbage=7)
    transcripts = [torch.tensor(tokens, dtype=torch.long) for tokens in ([3, 3, 4, 1], [4], [])]
    whole = head.loss(encoded, pad(transcripts))
    parts = torch.cat([head.loss(alone(encoded, row), pad([x])) for row, x in enumerate(transcripts)])
    _assert_same(whole, parts, "batch or padding changes the loss")
    together, apart = (torch.autograd.grad(x.sum(), list(head.parameters())) for x in (whole, parts))
    _assert_same(together, apart, "batch or padding changes the gradient")


def check_token_tables(build: Callable[[Vocabulary], nn.Module]) -> None:
    """The weights that are declared to have a row for each token are those that do."""
    small, large = (build(Vocabulary(size, blank=0, start=2, end=2)) for size in (5, 6))
    growing = {
        name
        for name, x in small.named_parameters(remove_duplicate=False)
        if large.get_parameter(name).numel() != x.numel()
    }
    assert token_weights(small) == growing, f"`token_tables` must give the layers of {sorted(growing)}"


def check_decoder(config: Any, encoder_dim: int = 8) -> None:
    """A head's laws, and step-wise scores equal teacher-forced ones under any reordering of the beam."""
    check_token_tables(lambda vocabulary: config.build(encoder_dim, vocabulary))
    decoder = perturb(config.build(encoder_dim, VOCABULARY))
    check_head(deepcopy(decoder), encoder_dim)
    encoded, beam = random_frames([9, 4, 7], encoder_dim), 3
    with torch.no_grad():
        state = decoder.start(encoded, beam)
        tokens = decoder.start_tokens(encoded, beam)[..., None]  # [B, K, U]
        for step in range(5):
            if step == 2:  # a finished utterance leaves the batch
                state, tokens, encoded = map_tensors(lambda x: x[[0, 2]], (state, tokens, encoded))
            parent, token = torch.randint(beam, tokens.shape[:2]), torch.randint(3, 5, tokens.shape[:2])
            state = decoder.advance(state, parent, token)
            tokens = torch.cat([reorder(tokens, parent), token[..., None]], 2)
        repeated = map_tensors(lambda x: x.repeat_interleave(beam, 0), encoded)
        forced = decoder(repeated, tokens.flatten(0, 1))[:, -1].log_softmax(-1)
        _assert_same(decoder.score(state, None).flatten(0, 1), forced, "`advance` differs from `forward`")


@torch.no_grad()
def check_attention(config: Any, frame_dim: int = 6, query_dim: int = 5, embedding_dim: int = 4) -> None:
    """Padding gets no weight and changes nothing, and a reordered state continues its parent."""
    attention = perturb(config.build(frame_dim, query_dim, embedding_dim))
    encoded = random_frames([13, 3, 1], frame_dim)
    queries, embeddings = torch.randn(5, 3, 2, query_dim), torch.randn(5, 3, 2, embedding_dim)
    contexts, weights = run_attention(attention, encoded, queries, embeddings)
    _assert_same(weights.sum(-1), torch.ones(weights.shape[:-1]), "the weights do not add up to 1")
    for row, length in enumerate(encoded.lengths):
        assert not weights[:, row, ..., length:].any(), "padding gets weight"
        single = run_attention(attention, alone(encoded, row), queries[:, [row]], embeddings[:, [row]])
        together = contexts[:, [row]], weights[:, [row], ..., :length]
        _assert_same(together, single, "batch or padding changes the attention")

    keys = attention.prepare(encoded)
    state, lineage = attention.start(keys, 2), torch.zeros(3, 2, 0, query_dim + embedding_dim)
    for query, embedding in zip(queries, embeddings, strict=True):
        parent = torch.randint(2, (3, 2))
        given = map_tensors(partial(reorder, parent=parent), state)
        before = map_tensors(torch.clone, given)
        context, _, state = attention.step(keys, query, embedding, given)
        _assert_same(given, before, "`step` changes the state that it is given")
        lineage = torch.cat([reorder(lineage, parent), torch.cat([query, embedding], -1)[:, :, None]], 2)
    inputs = lineage.movedim(2, 0).split([query_dim, embedding_dim], -1)
    replayed, _ = run_attention(attention, encoded, *inputs)
    _assert_same(context, replayed[-1], "a reordered state does not continue its parent")


def run_attention(attention: Attention, encoded: Padded, queries: Tensor, embeddings: Tensor) -> list[Tensor]:
    """Inputs are [steps, B, K, ...]. Gives the contexts and the weights of each step."""
    keys = attention.prepare(encoded)
    state, outputs = attention.start(keys, queries.size(2)), []
    for query, embedding in zip(queries, embeddings, strict=True):
        *output, state = attention.step(keys, query, embedding, state)
        outputs.append(output)
    return [torch.stack(column) for column in zip(*outputs, strict=True)]


@torch.no_grad()
def perturb(module: Part) -> Part:
    """For evaluation, with weights off their starting values, where a zero bias would hide a term."""
    for weight in module.parameters():
        weight.add_(0.2 * torch.randn_like(weight))
    return module.eval()


def random_frames(lengths: list[int], dim: int, garbage: float = math.nan, seed: int = 0) -> Padded:
    """Every row has at least two frames of padding, which hold `garbage`."""
    values = torch.randn(len(lengths), max(lengths) + 2, dim, generator=torch.Generator().manual_seed(seed))
    for row, length in zip(values, lengths, strict=True):
        row[length:] = garbage
    return Padded(values, torch.tensor(lengths))


def alone(batch: Padded, row: int) -> Padded:
    """One sequence of a batch, without padding."""
    return Padded(batch.values[row : row + 1, : batch.lengths[row]], batch.lengths[row : row + 1])


def _possible(encoder: Encoder, lengths: list[int]) -> list[int]:
    """The lengths, cut to the longest input, that give a frame."""
    cut = [min(length, encoder.max_frames or length) for length in lengths]
    return [length for length in cut if encoder.output_lengths(torch.tensor([length])) > 0]


def _training(module: Part) -> Part:
    """In training, but without dropout, whose choices follow the batch's shape."""
    for inner in module.train().modules():
        if isinstance(inner, nn.Dropout):
            inner.eval()
    return module


def _assert_same(found: Any, expected: Any, fault: str) -> None:
    assert_close(found, expected, atol=5e-5, rtol=1e-4, msg=lambda details: f"{fault}\n{details}")
