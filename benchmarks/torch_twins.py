"""Each task's default model, loss and metrics in PyTorch. They take the arguments of Reprise's models.

A twin's `stored` holds its layers and tensors under the names that Reprise's model stores their weights by.
"""

import itertools
import math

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
                nn.Sequential(convolution(before, width), nn.MaxPool2d(2), nn.BatchNorm2d(width), nn.ReLU(True))
            ]
            self.residuals += [nn.Sequential(convolution(width, width), nn.BatchNorm2d(width), nn.ReLU(True))]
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
        x = self.whitening(batch["image"].permute(0, 3, 1, 2) / 255).relu_()
        for stage, residual in zip(self.stages, self.residuals, strict=True):
            x = stage(x)
            x = x + residual(x)
        x = x.permute(0, 2, 3, 1).flatten(1, 2)
        logits = self.classes(torch.cat([x, self.lstm(x)[0]], -1).mean(1)).float()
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


class MotionGenerator(nn.Module):
    def __init__(self, class_names, width, skeleton, rnn_size, num_layers, dropout, free_steps, **_):
        super().__init__()
        self.parents = skeleton["parents"]
        self.free_steps = free_steps
        self.count = len(class_names)
        self.class_means = torch.zeros(self.count, width)
        self.std = torch.ones(width)
        self.velocity_std = torch.ones(width) / 20
        self.inertia = nn.Parameter(torch.full([width], 0.5))
        self.embedding = nn.Linear(2 * width + self.count, rnn_size)
        self.dropout = nn.Dropout(dropout)
        self.lstms = nn.ModuleList(lstm(rnn_size, rnn_size) for _ in range(num_layers))
        self.head = nn.Linear(rnn_size, 2 * width)
        self.outer = [self.head]
        self.root = width - 6 * len(self.parents)
        self.stored = {name: getattr(self, name) for name in ("class_means", "std", "velocity_std", "inertia")}
        self.stored |= {"embedding": self.embedding, "head": self.head} | numbered("lstm", self.lstms)

    def normalize_velocity(self, changes):
        return changes * torch.where(self.velocity_std > 0, 1 / (self.velocity_std + 1e-30), 0)

    def call_on_frames(self, frames, changes, classes, states):
        velocities = self.normalize_velocity(changes).clamp(-6, 6)
        deviations = ((frames - classes @ self.class_means) / self.std).clamp(-6, 6)
        x = self.embedding(torch.cat([deviations, velocities, 4 * classes.expand(-1, frames.shape[1], -1)], -1))
        x = self.dropout(torch.tanh(x / 2))
        new_states = []
        for layer, state in zip(self.lstms, states, strict=True):
            if state is None:
                output, (h, c) = layer(x)
                state = h[0], c[0]
            else:  # one step is faster through the cell
                state = torch.lstm_cell(x[:, 0], state, *layer.all_weights[0])
                output = state[0][:, None]
            x = x + output
            new_states.append(state)
        correction, log_scale = self.head(x).float().chunk(2, -1)
        return frames + self.velocity_std * (self.inertia * velocities + correction), log_scale, new_states

    def positions(self, frames, headings, offsets):
        first, second = frames[..., self.root :].unflatten(-1, (-1, 2, 3)).unbind(-2)
        first = F.normalize(first, dim=-1)
        second = F.normalize(second - first * (first * second).sum(-1, keepdim=True), dim=-1)
        rotations = torch.stack([first, second, torch.linalg.cross(first, second)], -2).unbind(2)
        descendants = [[] for _ in self.parents]
        for joint in reversed(range(len(self.parents))):
            points = torch.zeros(*headings.shape, 1, 3)
            if descendants[joint]:
                points = torch.cat([points, torch.cat(descendants[joint], 2) @ rotations[joint]], 2)
            if joint:
                descendants[self.parents[joint]].insert(0, points + offsets[:, None, None, joint])
        x, y, z = points.unbind(-1)
        cos = headings.cos()[..., None]
        sin = headings.sin()[..., None]
        return torch.stack([sin * z + cos * x, y, cos * z - sin * x], -1)

    def forward(self, batch):
        context = batch["context"]
        truth = batch["frames"][:, 1:]
        free = self.free_steps
        classes = F.one_hot(batch["label"].long(), self.count).float()[:, None]
        changes = context.diff(dim=1, prepend=context[:, :1])
        teacher_forced, log_scales, states = self.call_on_frames(context, changes, classes, [None] * len(self.lstms))
        frames = [context[:, -1:], teacher_forced[:, -1:]]
        for _ in range(free - 1):
            frame, _, states = self.call_on_frames(frames[-1], frames[-1] - frames[-2], classes, states)
            frames.append(frame)
        predicted = torch.cat([teacher_forced, *frames[2:]], 1)
        turn_errors = predicted[..., 2] - truth[..., 2]
        heading_errors = torch.cat([turn_errors[:, :-free], turn_errors[:, -free:].cumsum(1)], 1)
        found = self.positions(predicted, heading_errors, batch["offsets"])
        true = self.positions(truth, torch.zeros_like(heading_errors), batch["offsets"])
        errors = ((found - true).square().sum(-1) + 1e-10).sqrt().mean(-1)
        l1 = ((predicted - truth) / self.std).abs()
        free_run_error = self.normalize_velocity((predicted.detach() - truth)[:, -free:]) / 2
        squares = (free_run_error.square() / torch.arange(1, free + 1)[:, None]).clamp(max=9)
        log_scale = 2 * torch.tanh(log_scales[:, -1:] / 2) - 1.5
        negative_log_likelihood = (log_scale + 0.5 * squares * torch.exp(-2 * log_scale)).mean(-1) + 3.5
        losses = l1.mean(-1) + 0.02 * F.pad(negative_log_likelihood, (truth.shape[1] - free, 0)) + 20 * errors
        losses = losses + 0.3 * l1[..., : self.root].mean(-1)
        weights = torch.arange(truth.shape[1]) < batch["length"][:, None] - 1
        return (losses * weights).sum() / weights.sum(), (errors.detach() * weights).sum()


class CausalConv(nn.Module):
    def __init__(self, inputs, outputs, taps=5):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, taps, inputs) / math.sqrt(taps * inputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x):
        kernel = F.pad(self.weight, (0, 0, 0, 6 - self.weight.shape[1])).unflatten(1, (2, 3)).permute(0, 3, 1, 2)
        return F.conv2d(F.pad(x, (1, 1, 1, 0)), kernel, self.bias)


class MultiplicativeBlock(nn.Module):
    def __init__(self, channels, dilation=None):
        super().__init__()
        self.reduce = nn.Conv2d(2 * channels, channels, 1)
        self.expand = nn.Conv2d(channels, 2 * channels, 1)
        self.units = nn.ModuleList(
            nn.Conv2d(channels, 4 * channels, 3, 1, dilation, dilation)
            if dilation
            else CausalConv(channels, 4 * channels)
            for _ in range(2)
        )
        self.stored = {"reduce": self.reduce, "expand": self.expand} | numbered("unit", self.units)

    def forward(self, x):
        h = self.reduce(x)
        for unit in self.units:
            g1, g2, g3, update = unit(h).chunk(4, 1)
            h = g1.sigmoid() * torch.tanh(g2.sigmoid() * h + g3.sigmoid() * update.tanh())
        return x + self.expand(h)


def extrapolate(frames, before, max_shift):
    side = 2 * max_shift + 1
    size = frames.shape[1:]
    shifted = F.pad(before, [max_shift] * 4).unfold(1, side, 1).unfold(2, side, 1).flatten(3)
    errors = shifted.sub_(frames[..., None]).square_().permute(0, 3, 1, 2)  # channels last pools faster
    errors = F.avg_pool2d(F.avg_pool2d(errors, 4), 3, 1, 1, count_include_pad=False)
    weights = (-4 * errors / (errors.amin(1, keepdim=True) + 1)).softmax(1).flip(1).contiguous()
    moved = weights.repeat_interleave(4, 3)[:, :, :, None] * frames.unflatten(1, (-1, 4))[:, None]
    return F.fold(moved.flatten(2), size, side, padding=max_shift)[:, 0].clamp(max=255)


class VideoPixelNetwork(nn.Module):
    """With the sigmoid output, which is Moving MNIST's."""

    def __init__(self, channels, dilations, conv_lstm_filters, decoder_blocks, context_frames, motion_range, **_):
        super().__init__()
        self.context_frames = context_frames
        self.motion_range = motion_range
        self.filters = conv_lstm_filters
        self.encoder = nn.Sequential(
            nn.Conv2d(3, 2 * channels, 7, padding=3), *(MultiplicativeBlock(channels, d) for d in dilations)
        )
        self.gates = nn.Conv2d(2 * channels + conv_lstm_filters, 4 * conv_lstm_filters, 3, padding=1)
        self.conditioning = nn.Conv2d(conv_lstm_filters, 2 * channels, 1)
        self.stem = CausalConv(1, 2 * channels, taps=4)
        self.decoder = nn.Sequential(
            *(MultiplicativeBlock(channels) for _ in range(decoder_blocks)), nn.Conv2d(2 * channels, 1, 1)
        )
        self.outer = [self.encoder[0], self.stem, self.decoder[-1]]
        self.stored = {"encoder_stem": self.encoder[0], "conv_lstm": self.gates, "conditioning": self.conditioning}
        self.stored |= {"decoder_stem": self.stem, "head": self.decoder[-1]}
        self.stored |= numbered("encoder", self.encoder[1:]) | numbered("decoder", self.decoder[:-1])

    def encode(self, inputs, output, cell):
        x = self.encoder(inputs.flatten(0, 1).permute(0, 3, 1, 2))
        outputs = []
        for features in x.split(len(output)):
            input_gate, forget_gate, candidate, output_gate = self.gates(torch.cat([features, output], 1)).chunk(4, 1)
            cell = torch.sigmoid(forget_gate + 1) * cell + input_gate.sigmoid() * candidate.tanh()
            output = output_gate.sigmoid() * cell.tanh()
            outputs.append(output)
        return outputs, cell

    def forward(self, batch):
        clips = batch["clip"].transpose(0, 1).float()  # time first
        context = self.context_frames
        now = clips[:-1]
        before = torch.cat([clips[:1], clips[:-2]])
        guesses = extrapolate(now.flatten(0, 1), before.flatten(0, 1), self.motion_range).view_as(now)
        inputs = torch.stack([now, before, guesses], -1) / 64
        zeros = torch.zeros(*clips.shape[1:], self.filters).permute(0, 3, 1, 2)
        with torch.no_grad():
            outputs, cell = self.encode(inputs[: context - 1], zeros, zeros)
        outputs, _ = self.encode(inputs[context - 1 :], outputs[-1], cell)
        frames = clips[context:].flatten(0, 1)[:, None]
        logits = self.decoder(self.conditioning(torch.cat(outputs)) + self.stem(frames / 64 * (frames >= 7))).float()
        nats = F.binary_cross_entropy_with_logits(logits, frames / 255, reduction="sum") / len(frames)
        floor = (torch.special.entr(frames / 255) + torch.special.entr(1 - frames / 255)).sum() / len(frames)
        return nats, nats.detach() - floor


TWINS = {
    "cifar_crnn": ImageClassifier,
    "ocr_ctc": LineReader,
    "motion_rnn": MotionGenerator,
    "video_pixel": VideoPixelNetwork,
}
