"""The default classifier and line reader, with loss and metrics, in PyTorch.

Every twin takes the arguments of Reprise's model. Its `stored` holds its layers and tensors under the names that
Reprise's model stores their weights by.
"""

import itertools

import torch
from rapidfuzz.distance import Levenshtein
from torch import nn
from torch.nn import functional as F


def lstm(inputs, units, **options):
    """Keras's LSTM has one bias where PyTorch's has two, so one is frozen."""
    layer = nn.LSTM(inputs, units, batch_first=True, **options)
    for name, parameter in layer.named_parameters():
        parameter.requires_grad_("bias_hh" not in name)
    return layer


def convolution(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)


def numbered(prefix, layers):
    return {f"{prefix}_{number}": layer for number, layer in enumerate(layers)}


class ImageClassifier(nn.Module):
    def __init__(self, class_names, widths, rnn_size, label_smoothing, **_):
        super().__init__()
        self.whitening = nn.Conv2d(3, 24, 2).requires_grad_(False)
        self.stages = nn.ModuleList()
        self.residuals = nn.ModuleList()
        for before, width in itertools.pairwise([24, *widths]):
            self.stages += [
                nn.Sequential(convolution(before, width), nn.MaxPool2d(2), nn.BatchNorm2d(width), nn.GELU("tanh"))
            ]
            self.residuals += [nn.Sequential(convolution(width, width), nn.BatchNorm2d(width), nn.GELU("tanh"))]
        self.lstm = lstm(widths[-1], rnn_size, bidirectional=True)
        self.classes = nn.Linear(widths[-1] + 2 * rnn_size, len(class_names))
        self.label_smoothing = label_smoothing
        self.outer = [self.classes]
        convolutions = [self.whitening]
        norms = []
        for stage, residual in zip(self.stages, self.residuals, strict=True):
            convolutions += [stage[0], residual[0]]
            norms += [stage[2], residual[1]]
        self.stored = (
            numbered("conv", convolutions) | numbered("norm", norms) | {"lstm_0": self.lstm, "head": self.classes}
        )

    def forward(self, batch):
        mirrored = batch["mirrored"][:, None] > 0
        images = torch.where(mirrored[..., None, None], batch["image"].flip(2), batch["image"])
        x = self.whitening(images.permute(0, 3, 1, 2) / 255).relu_()
        for stage, residual in zip(self.stages, self.residuals, strict=True):
            x = stage(x)
            x = x + residual(x)
        x = x.permute(0, 2, 3, 1).flatten(1, 2)
        features = torch.cat([x, self.lstm(x)[0]], -1).mean(1)
        is_handed = torch.arange(features.shape[1]) % 8 == 0
        logits = self.classes(torch.where(mirrored & is_handed, -features, features)).float()
        labels = batch["label"].long()
        return F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing), (logits.argmax(1) == labels).sum()


class LineReader(nn.Module):
    """Reverses each line by its length: packed sequences give the same, and are slower on a CPU."""

    def __init__(self, alphabet, line_height, widths, rnn_size, dropout, **_):
        super().__init__()
        self.stem = nn.Conv2d(1, widths[0], 4, 2, 1, bias=False)
        self.convolutions = nn.ModuleList(convolution(*pair) for pair in itertools.pairwise(widths))
        self.norms = nn.ModuleList(map(nn.BatchNorm2d, widths))
        self.forwards, self.backwards = (lstm(line_height // 8 * widths[-1], rnn_size) for _ in range(2))
        self.dropout = nn.Dropout(dropout)
        self.characters = nn.Linear(2 * rnn_size, len(alphabet) + 1)
        self.outer = [self.stem, self.characters]
        self.compile_options = {"layout_optimization": False}  # that pass fails on widths that vary
        self.gated = [self.forwards, self.backwards]
        self.blank = len(alphabet)
        self.stored = {"stem": self.stem, "head": self.characters} | numbered("conv", self.convolutions)
        self.stored |= numbered("norm", self.norms) | {
            "lstm_0.forward": self.forwards,
            "lstm_0.backward": self.backwards,
        }

    def forward(self, batch):
        lines = batch["line"].float()
        widths = batch["width"].long()
        frames = (widths + 3) // 4

        def mask(x, ends):
            return x * (torch.arange(x.shape[-1]) < ends[:, None]).view(len(x), *[1] * (x.ndim - 2), -1)

        area = (widths * lines.shape[1]).view(-1, 1, 1)
        x = mask(lines - mask(lines, widths).sum((1, 2), keepdim=True) / area, widths)
        x = x * torch.rsqrt(x.square().sum((1, 2), keepdim=True) / area + 16)
        x = mask(self.norms[0](self.stem(x[:, None])).relu_(), 2 * frames)
        for layer, norm, window in zip(self.convolutions, self.norms[1:], [(2, 2), (2, 1)], strict=True):
            x = mask(norm(F.max_pool2d(layer(x), window)).relu_(), frames)
        return self.read(x.permute(0, 3, 2, 1).flatten(2), frames, batch)

    @torch.compiler.disable  # the compiler has no LSTM or CTC of its own
    def read(self, x, frames, batch):
        reverse = torch.arange(len(x))[:, None], (frames[:, None] - 1 - torch.arange(x.shape[1])) % x.shape[1]
        x = torch.cat([self.forwards(x)[0], self.backwards(x[reverse])[0][reverse]], -1)
        scores = self.characters(self.dropout(x)).float().log_softmax(-1)
        losses = F.ctc_loss(scores.transpose(0, 1), batch["label"], frames, batch["length"], self.blank, "none")
        edits = 0
        for best, count, label, length in zip(scores.argmax(-1), frames, batch["label"], batch["length"], strict=True):
            read = best[:count].unique_consecutive()
            edits += Levenshtein.distance(read[read != self.blank].tolist(), label[:length].tolist())
        return losses.mean(), edits
