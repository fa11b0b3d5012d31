import torch
from torch.testing import assert_close

from asrtool.models.rnn_encoder import WIDE_INPUT, RnnEncoderConfig
from asrtool.tensors import Padded


def test_a_wide_input_gives_the_output_and_gradients_of_torchs_lstm():
    torch.manual_seed(0)
    width = 3 * WIDE_INPUT + 1
    encoder = RnnEncoderConfig(layers=1, dim=3, bidirectional=False, dropout=0).build(width)
    lstm, x = encoder.layers[0].forwards, torch.randn(2, 9, width, requires_grad=True)
    outputs = encoder(Padded(x, torch.tensor([9, 9]))).values, lstm(x)[0]
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(y.square().sum(), [x, *lstm.parameters()]) for y in outputs))
