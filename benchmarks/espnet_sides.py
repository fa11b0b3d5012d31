"""ESPnet's sides of the jobs in espnet_jobs.py. They run in the peers' Python."""

import argparse
from pathlib import Path

import torch
import yaml
from espnet2.asr.decoder.transducer_decoder import TransducerDecoder
from espnet2.asr.transducer.beam_search_transducer import BeamSearchTransducer
from espnet2.asr_transducer.joint_network import JointNetwork
from espnet2.bin.asr_inference import Speech2Text
from espnet2.legacy.nets.scorer_interface import BatchScorerInterface
from espnet2.tasks.asr import ASRTask
from workloads import BEAM, CTC_WEIGHT, LEARNING_RATE, TOKENS, noise_clips, training_batch

MODELS = {
    "Conformer": {
        "vocabulary": 5000,
        "encoder": "conformer",
        "encoder_conf": {
            "num_blocks": 12,
            "linear_units": 1024,
            "macaron_style": True,
            "rel_pos_type": "latest",
        },
        "decoder": "transformer",
        "decoder_conf": {"num_blocks": 6, "linear_units": 2048},
    },
    "LAS": {
        "vocabulary": 300,
        "encoder": "vgg_rnn",
        "encoder_conf": {"num_layers": 3},
        "decoder": "rnn",
        "decoder_conf": {},
    },
}


def model_files(directory):
    return Path(directory, "config.yaml"), Path(directory, "valid.acc.ave.pth")


def make_model(name, directory):
    settings = dict(MODELS[name])
    words = [f"w{index}" for index in range(settings.pop("vocabulary") - 3)]
    config = yaml.safe_load(yaml.safe_dump(ASRTask.get_default_config())) | settings
    config |= {"token_list": ["<blank>", "<unk>", *words, "<sos/eos>"], "token_type": "word"}
    config["frontend_conf"] = {"win_length": 400, "hop_length": 160}
    config["model_conf"] = {"ctc_weight": CTC_WEIGHT, "report_cer": False, "report_wer": False}
    torch.manual_seed(0)
    weights = ASRTask.build_model(argparse.Namespace(**config)).state_dict()
    for key in weights.keys() & {"decoder.output_layer.bias", "decoder.output.bias"}:
        # A trained decoder never offers the blank, which would take a place in ESPnet's shortlist.
        weights[key][0] -= 20
    config_file, weights_file = model_files(directory)
    config_file.write_text(yaml.safe_dump(config))
    torch.save(weights, weights_file)


class EndAfterTokens(BatchScorerInterface):
    """Allows the end after TOKENS tokens, and nothing else there.

    ESPnet's own limit appends the end without scoring it, so it would rank unfinished hypotheses.
    """

    def __init__(self, size, device):
        end = torch.arange(size, device=device) == size - 1
        self.before, self.after = -1e4 * end, -1e4 * ~end

    def score(self, tokens, state, encoded):
        return self.after if tokens.size(-1) > TOKENS else self.before, None

    def batch_score(self, tokens, states, encoded):
        return self.score(tokens, None, None)[0].expand(len(tokens), -1), None


def joint_search(directory, device, count, batch, int8):
    torch.backends.cuda.matmul.allow_tf32 = True
    decoder = Speech2Text(
        *model_files(directory),
        device=device,
        beam_size=BEAM,
        ctc_weight=CTC_WEIGHT,
        maxlenratio=-(TOKENS + 1.0),
        batch_size=batch,
        quantize_asr_model=int8,
        quantize_modules=["Linear", "LSTM", "LSTMCell"],
    )
    search, clips = decoder.beam_search, noise_clips(count)
    search.scorers["end"] = search.full_scorers["end"] = EndAfterTokens(search.n_vocab, device)
    search.weights["end"] = 1

    def decode():
        found = decoder(clips) if batch > 1 else map(decoder, clips)
        return [best[0][0].removesuffix(" <sos/eos>") for best in found]

    return decode


def transducer_search(file, device, kind):
    """`kind` is a search_type. maes was the fastest of the five beam searches."""
    saved = torch.load(file, device)
    weights, frames = saved["weights"], saved["frames"]
    (size, dim), joint_dim = weights["embedding.weight"].shape, len(weights["from_labels.weight"])
    decoder = TransducerDecoder(size, hidden_size=dim)
    joint = JointNetwork(size, frames[0].size(1), dim, joint_dim, lin_dec_bias=False)
    parts = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    lstm = {f"decoder.0.{part}_l0": weights[f"predictor.cells.0.{part}"] for part in parts}
    decoder.load_state_dict(lstm | {"embed.weight": weights["embedding.weight"]})
    names = {"lin_enc": "from_frames", "lin_dec": "from_labels", "lin_out": "classifier"}
    joint.load_state_dict({key: weights[names[key[:7]] + key[7:]] for key in joint.state_dict()})
    search = BeamSearchTransducer(
        decoder.to(device).eval(), joint.to(device).eval(), BEAM, search_type=kind, score_norm=False
    )
    return torch.no_grad()(lambda: [search(utterance)[0].yseq[1:] for utterance in frames])


def training(directory, device, count, bf16):
    """The steps of ESPnet's trainer, from features. The output is the loss before the first one."""
    model = ASRTask.build_model_from_file(*model_files(directory), device)[0]
    model.frontend = None
    features, targets = training_batch(count, model.vocab_size)
    tensors = features, torch.full((count,), features.size(1)), targets - 1, torch.full((count,), TOKENS)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)

    def loss():
        with torch.autocast(device, torch.bfloat16, bf16):
            return model(*(tensor.to(device, copy=True) for tensor in tensors))[0]

    with torch.no_grad():
        model.eval()
        first_loss = loss().item()
    model.train()

    def step():
        optimizer.zero_grad()
        loss().backward()
        if torch.nn.utils.clip_grad_norm_(model.parameters(), 5).isfinite():
            optimizer.step()
        return first_loss

    return step
