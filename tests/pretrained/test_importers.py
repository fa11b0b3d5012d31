import os
import socket

import pytest
import torch
import yaml
from torch.testing import assert_close

from asrtool import Recognizer, UserError
from asrtool.checkpoints.model_dir import save_system
from asrtool.checkpoints.sources import files_of, load_model
from asrtool.config import read_yaml
from asrtool.data.tables import read_table
from asrtool.features.spectral import compute_features
from asrtool.lm.token_texts import token_texts
from asrtool.search.decoding import DecodeConfig, search
from asrtool.tensors import pad
from tests.pretrained.sources import TOKENS, WAVEFORM_SAMPLES, audio

pytestmark = pytest.mark.usefixtures("no_grad")

ESPNET = [
    "transformer",
    "transformer_post",
    "conformer_legacy",
    "conformer",
    "conformer_plain",
    "conformer_conditioned",
    "e_branchformer",
    "e_branchformer_plain",
    "vgg_rnn",
    "rnn",
    "gru",
]
CASES = [f"espnet_{name}" for name in ESPNET] + ["parakeet_ctc", "parakeet_tdt", "parakeet_rnnt", "whisper"]
CASES += ["nemotron", "granite", "wav2vec2", "wav2vec2_xls_r", "wav2vec2_hubert"]
ESPNET_ORDER = [0, 1, 8, 2, 3, 4, 5, 6, 7]  # its id of each of our tokens


def encode(system):
    """Beside a longer utterance, as the peer's output for the clip alone must not depend on that."""
    short = torch.from_numpy(
        audio(WAVEFORM_SAMPLES) if system.config.features.kind == "waveform" else audio()
    )
    clips = [short, short.repeat(2)]
    return system.model.encode(pad([compute_features(clip, system.config.features) for clip in clips]))


def predictions(head, tokens):
    state, rows = None, []
    for token in [head.vocabulary.start, *tokens]:
        prediction, state = head.predict(torch.tensor([[token]]), state)
        rows.append(prediction[0, 0])
    return torch.stack(rows)


@pytest.mark.parametrize("name", ["parakeet_ctc", "parakeet_tdt", "whisper"])
def test_half_precision_weights_are_converted_only_to_the_precision_in_use(name, checkpoint, tmp_path):
    def halve(_, weights):
        weights.update({key: values.half() for key, values in weights.items()})

    exact = encode(load_model(checkpoint(name).rename(tmp_path / "exact")))
    folder = checkpoint(name, halve)
    assert all(
        weight.dtype == torch.float16 for weight in load_model(folder).model.encoder.blocks.parameters()
    )
    save_system(load_model(folder), tmp_path / "imported")
    for model in (folder, tmp_path / "imported"):
        recognizer = Recognizer.load(model, "cpu", "fp32")
        found = encode(recognizer.system)
        assert_close(found.zero_padding(), exact.zero_padding(), atol=0.02, rtol=0)
        assert recognizer.transcribe(audio(), vad=False).seconds > 0


@pytest.mark.parametrize("name", CASES)
def test_outputs_equal_the_sources_own(name, checkpoint, peer_outputs):
    system = load_model(checkpoint(name))
    model, encoded = system.model, encode(system)
    theirs = {head: torch.tensor(values) for head, values in peer_outputs[name]["outputs"].items()}
    frames, tokens = int(encoded.lengths[0]), TOKENS
    if name.startswith("espnet"):
        theirs = {head: values[:, ESPNET_ORDER] for head, values in theirs.items()}
        tokens = [ESPNET_ORDER.index(token) for token in TOKENS]
    if model.ctc:
        # transformers' Parakeet keeps one frame of padding after a clip.
        assert len(theirs["ctc"]) - frames in ((0, 1) if name.startswith("parakeet") else (0,))
        assert_close(model.ctc(encoded).values[0, :frames], theirs["ctc"][:frames], atol=2e-4, rtol=0)
    if model.decoder:
        inputs = torch.tensor([[model.vocabulary.start, *tokens]] * 2)
        assert_close(model.decoder(encoded, inputs)[0].log_softmax(-1), theirs["decoder"], atol=2e-4, rtol=0)
    if head := model.transducer:
        pair = head.project(encoded)[0, :frames, None], predictions(head, tokens)
        joint = theirs["joint"][:frames]
        assert_close(head.joint(*pair), joint[..., :9].log_softmax(-1), atol=2e-4, rtol=0)
        if head.durations:
            assert_close(head.frames_to_move(*pair), joint[..., 9:].argmax(-1))


def test_nemotron_in_live_chunks_equals_its_source_on_the_whole_clip(checkpoint, peer_outputs):
    recognizer = Recognizer.load(checkpoint("nemotron"))
    config, head = recognizer.system.config, recognizer.system.model.transducer
    live = recognizer.engine().chunk_decoder.encoder
    encoded = live.encode([compute_features(torch.from_numpy(audio()), config.features)])
    joint = head.joint(head.project(encoded)[0, :, None], predictions(head, TOKENS))
    assert live.chunk == 2
    assert_close(
        joint, torch.tensor(peer_outputs["nemotron"]["outputs"]["joint"]).log_softmax(-1), atol=2e-4, rtol=0
    )


@pytest.mark.parametrize(
    "name", ["espnet_rnn", "parakeet_ctc", "parakeet_tdt", "parakeet_rnnt", "whisper", "granite", "wav2vec2"]
)
def test_an_imported_directory_decodes_as_its_source(name, checkpoint, command, tmp_path):
    source = checkpoint(name)
    command("import", source, tmp_path / "model")
    direct, imported = (
        Recognizer.load(model).transcribe(audio(), vad=False) for model in (source, tmp_path / "model")
    )
    assert direct == imported
    assert direct.nbest[0][1] < 0
    with pytest.raises(UserError, match="this is an input"):
        command("import", source, source)


@pytest.mark.parametrize("blank_bias", [-1, 0.5, 3])
def test_greedy_search_follows_the_durations(blank_bias, checkpoint):
    system = load_model(checkpoint("parakeet_tdt"))
    head, encoded = system.model.transducer, encode(system)
    head.classifier.bias[head.vocabulary.blank] += blank_bias
    for index, (found,) in enumerate(search(system.model, encoded, system.config.decode)):
        frames, tokens, now = head.project(encoded)[index, : encoded.lengths[index]], [], 0
        while now < len(frames) and len(tokens) < 3 * len(frames):
            pair = frames[now], predictions(head, tokens)[-1]
            token, move = int(head.joint(*pair).argmax()), int(head.frames_to_move(*pair))
            tokens += [token] * (token != head.vocabulary.blank)
            now += max(move, token == head.vocabulary.blank)
        assert found.tokens == tuple(tokens)


@pytest.mark.parametrize("language", ["en", "ko", None])
def test_whisper_reads_its_prompt_and_writes_only_text(language, checkpoint):
    system = load_model(checkpoint("whisper"))
    decoder, encoded = system.model.decoder, encode(system)
    first = decoder(encoded, torch.tensor([[9]] * 2))[0, 0]
    tokens = [9, {"en": 10, "ko": 11, None: 10 + int(first[10:12].argmax())}[language], 12, 13]
    while len(tokens) < 24 and tokens[-1] != 8:
        allowed = torch.tensor([0, 1, 3, 4, 5, 6, 7] + [8] * (len(tokens) > 4))
        tokens.append(int(allowed[decoder(encoded, torch.tensor([tokens] * 2))[0, -1, allowed].argmax()]))
    found = search(system.model, encoded, DecodeConfig(search="greedy", language=language))[0][0]
    assert found.tokens == tuple(token for token in tokens[4:] if token != 8)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("whisper", {"language": "xx"}, "one of en ko"),
        ("parakeet_ctc", {"language": "en"}, "takes none"),
    ],
)
def test_options_that_the_model_cannot_follow_are_refused(name, options, cause, checkpoint):
    with pytest.raises(UserError, match=cause):
        Recognizer.load(checkpoint(name)).transcribe(audio(), **options)


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("encoder_conf", "zero_triu", True),
        ("encoder_conf", "use_cnn_module", False),
        ("encoder_conf", "input_layer", "conv2d2"),
        ("encoder_conf", "a_new_option", 1),
        ("decoder_conf", "qk_norm", True),
        ("frontend_conf", "htk", True),
        ("normalize_conf", "norm_means", False),
        (None, "frontend", "s3prl"),
        (None, "decoder", "transducer"),
        (None, "token_type", "phn"),
    ],
)
def test_an_espnet_option_that_is_not_implemented_is_refused_by_name(section, key, value, checkpoint):
    def change(files, weights):
        (files["config.yaml"][section] if section else files["config.yaml"])[key] = value

    with pytest.raises(UserError, match=f"{key}.* not implemented"):
        load_model(checkpoint("espnet_conformer", change))


@pytest.mark.parametrize("name", ["espnet_conformer", "parakeet_ctc", "whisper", "granite", "wav2vec2"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _, weights: weights.update({"adapter.weight": torch.ones(2)}), "adapter.weight"),
        (lambda _, weights: weights.pop(next(n for n in weights if "norm" in n and "weight" in n)), "lack"),
    ],
)
def test_weights_are_loaded_strictly(name, change, cause, checkpoint):
    with pytest.raises(UserError, match=cause):
        load_model(checkpoint(name, change))


def test_a_checkpoint_with_more_than_tensors_is_not_unpickled(checkpoint):
    with pytest.raises(UserError, match="more than tensors"):
        load_model(checkpoint("espnet_gru", lambda _, weights: weights.update(extra=range(3))))


def test_espnet_subwords_round_trip_in_the_vocabularys_case(checkpoint):
    def change(files, weights):
        files["config.yaml"] |= {"token_type": "bpe"}
        files["config.yaml"]["token_list"][2:-1] = ["▁AB", "▁", "A", "B", "C", "BC"]

    tokenizer = load_model(checkpoint("espnet_gru", change)).tokenizer
    ids = tokenizer.encode("ab  cbc")
    assert [tokenizer.pieces[index] for index in ids] == ["▁AB", "▁", "C", "BC"]
    assert tokenizer.decode(ids) == "AB CBC"


def test_a_hub_name_without_network_or_cache_gives_one_message(asrtool, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        done = asrtool("decode", "someone/model", "a.wav", fails=True, env=os.environ | hub, cwd=tmp_path)
    assert len(done.stderr.splitlines()) == 1
    assert "someone/model: there is no such folder, and it could not be downloaded" in done.stderr


def test_the_real_espnet_model_gives_espnets_transcripts(real_data):
    theirs = read_table(real_data / "espnet-an4/test.text")
    paths = [
        real_data / "an4/wav/an4test_clstk" / "{0}/{1}-{0}-b.wav".format(*key.split("-")) for key in theirs
    ]
    ours = Recognizer.load(real_data / "espnet-an4", precision="fp32").transcribe(paths)
    assert sum(a.text == b for a, b in zip(ours, theirs.values(), strict=True)) >= 128


@pytest.mark.parametrize("with_lm", [False, True])
def test_granites_token_for_no_speech_is_not_text(with_lm, checkpoint, tmp_path):
    def never_speaks(_, weights):
        weights["encoder.out.bias"][8] = 12

    arpa = tmp_path / "words.arpa"
    unigrams = "".join(f"-0.7\t{word}\n" for word in ("<s>", "</s>", "<unk>", "a", "bed"))
    arpa.write_text(f"\\data\\\nngram 1=5\n\n\\1-grams:\n{unigrams}\n\\end\\\n")
    options = {"lm": arpa, "lm_weight": 1} if with_lm else {}
    recognizer = Recognizer.load(checkpoint("granite", never_speaks))
    heard = recognizer.transcribe(audio(), vad=False, word_times=True, **options)
    assert (heard.text, heard.words or ()) == ("", ())
    assert token_texts(recognizer.system.tokenizer)[8] == ""


def test_a_beam_option_turns_a_greedy_default_into_beam_search(checkpoint):
    recognizer = Recognizer.load(checkpoint("parakeet_ctc"))
    assert [recognizer.engine(**options).options.search for options in ({}, {"beam": 4})] == [
        "greedy",
        "beam",
    ]


def test_each_espnet_checkpoint_is_a_model_of_its_own(checkpoint):
    directory = checkpoint("espnet_gru")
    (directory / "1epoch.pth").write_bytes(b"")
    assert [path.name for path in files_of(directory)] == ["valid.acc.ave.pth", "config.yaml"]
    assert [path.name for path in files_of(directory / "1epoch.pth")] == ["1epoch.pth", "config.yaml"]


def test_espnets_old_variance_normalisation_is_refused(checkpoint):
    with pytest.raises(UserError, match="norm_vars"):
        load_model(
            checkpoint("espnet_transformer", lambda files, _: files["config.yaml"].update(version="0.10.6"))
        )


def test_a_whisper_that_the_first_release_imported_opens_the_same(checkpoint, tmp_path):
    source = load_model(checkpoint("whisper"))
    save_system(source, tmp_path / "model")
    stored = read_yaml(tmp_path / "model/config.yaml")
    decoder = stored["model"]["decoder"]
    del decoder["scale_embedding"], decoder["prompt"]["never_from"], decoder["prompt"]["no_speech"]
    (tmp_path / "model/config.yaml").write_text(yaml.safe_dump(stored))
    assert load_model(tmp_path / "model").config == source.config


def test_no_speech_is_the_probability_of_its_token_after_the_start(checkpoint):
    system = load_model(checkpoint("whisper"))
    model, encoded = system.model, encode(system)
    first = model.decoder(encoded, torch.full((2, 1), model.vocabulary.start))[:, 0].softmax(-1)
    assert_close(model.no_speech(encoded), first[:, system.tokenizer.pieces.index("<|notimestamps|>") - 1])
    assert load_model(checkpoint("parakeet_ctc")).model.no_speech(encoded) is None


def test_whispers_likeliest_logits_are_not_rounded_to_bf16(checkpoint):
    decoder = Recognizer.load(checkpoint("whisper"), "cpu", "bf16").system.model.decoder
    x = torch.randn(2, 3, decoder.embedding.embedding_dim, generator=torch.manual_seed(0)).bfloat16()
    exact = decoder.norm(x).float() @ decoder.embedding.weight.float().T
    assert_close(decoder.logits(x).topk(3).values, exact.topk(3).values)
