"""Store ESPnet's weights and outputs for the fourteen attentions, in espnet_outputs.npz beside this file.

Run it where ESPnet 202611 is installed; it does not need asrtool.
"""

from pathlib import Path

import numpy as np
import torch
from espnet2.legacy.nets.pytorch_backend.rnn import attentions

FRAME, QUERY, EMBEDDING, DIM, HEADS, CHANNELS, HALF_WIDTH, WINDOW = 6, 5, 4, 7, 3, 2, 4, 3
BATCH, FRAMES, STEPS = 2, 11, 5


def modules():
    single, multi, filters = (FRAME, QUERY, DIM), (FRAME, QUERY, HEADS, DIM, DIM), (CHANNELS, HALF_WIDTH)
    return {
        "noatt": attentions.NoAtt(),
        "dot": attentions.AttDot(*single),
        "add": attentions.AttAdd(*single),
        "location": attentions.AttLoc(*single, *filters),
        "location2d": attentions.AttLoc2D(*single, WINDOW, *filters),
        "location_recurrent": attentions.AttLocRec(*single, *filters),
        "coverage": attentions.AttCov(*single),
        "coverage_location": attentions.AttCovLoc(*single, *filters),
        "multi_head_dot": attentions.AttMultiHeadDot(*multi),
        "multi_head_add": attentions.AttMultiHeadAdd(*multi),
        "multi_head_loc": attentions.AttMultiHeadLoc(*multi, *filters),
        "multi_head_multi_res_loc": attentions.AttMultiHeadMultiResLoc(*multi, *filters),
        "forward": attentions.AttForward(*single, *filters),
        "forward_ta": attentions.AttForwardTA(*single, *filters, EMBEDDING),
    }


def latest_weights(kind, state):
    """[batch, heads, frames], out of each kind's own state."""
    if kind.startswith("multi_head"):
        return torch.stack(state, 1)
    if kind.startswith("coverage"):
        return state[-1][:, None]
    if kind == "location2d":
        return state[:, -1:]
    return (state[0] if kind == "location_recurrent" else state)[:, None]


@torch.no_grad()
def main():
    torch.manual_seed(0)
    frames = torch.randn(BATCH, FRAMES, FRAME)
    queries, embeddings = torch.randn(STEPS, BATCH, QUERY), torch.randn(STEPS, BATCH, EMBEDDING)
    stored = {"frames": frames, "queries": queries, "embeddings": embeddings}
    for kind, module in modules().items():
        # Larger than the initial weights, so that every term moves the output.
        for name, weight in module.named_parameters():
            stored[f"{kind}/{name}"] = weight.normal_(std=0.7)
        state, contexts, weights = None, [], []
        for query, embedding in zip(queries, embeddings, strict=True):
            extra = [embedding] if kind == "forward_ta" else []
            context, state = module(frames, [FRAMES] * BATCH, query, state, *extra)
            contexts.append(context)
            weights.append(latest_weights(kind, state))
        stored[f"{kind}/contexts"], stored[f"{kind}/weights"] = torch.stack(contexts), torch.stack(weights)
    np.savez_compressed(Path(__file__).with_name("espnet_outputs.npz"), **stored)


if __name__ == "__main__":
    main()
