"""The default Video Pixel Network in PyTorch, in grey and with the sigmoid output, which is Moving MNIST's."""

import math

import torch
from torch import nn
from torch.nn import functional as F
from torch_twins import numbered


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


def space_to_depth(maps, side):
    """With TensorFlow's order of channels."""
    squares = maps.permute(0, 2, 3, 1).unflatten(2, (-1, side)).unflatten(1, (-1, side))
    return squares.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)


def depth_to_space(maps, side):
    squares = maps.permute(0, 2, 3, 1).unflatten(3, (side, side, -1)).transpose(2, 3)
    return squares.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


class Forecaster(nn.Module):
    def __init__(self, filters, max_shift):
        super().__init__()
        self.filters = filters
        self.max_shift = max_shift
        self.side = 2 * max_shift + 1
        fine = 3 * filters // 4
        self.sizes = [4 * self.side, 4, 32, 16]
        self.stem = nn.Conv2d(48 + 2 * self.side + 2, fine, 3, padding=1)
        self.down = nn.Conv2d(4 * fine, filters, 1)
        self.conv_lstm = nn.Conv2d(2 * filters, 4 * filters, 3, padding=1)
        self.up = nn.Conv2d(filters, 4 * fine, 3, padding=1)
        self.mix = nn.Conv2d(fine, fine, 3, padding=1)
        self.head = nn.Conv2d(fine, sum(self.sizes), 1)
        self.stored = dict(self.named_children())
        # Turns the weights of an axis's shifts into the matrix that shifts a patch.
        self.toeplitz = torch.stack([torch.eye(self.side + 3)[start : start + 4] for start in range(self.side)])

    def padded(self, frames):
        return F.pad(frames, [self.max_shift] * 4, "replicate")[:, 0]

    def match(self, frame, before):
        shifted = self.padded(before).unfold(1, self.side, 1).unfold(2, self.side, 1).flatten(3)
        errors = (shifted - frame[:, 0, ..., None]).square_().permute(0, 3, 1, 2)  # channels last pools faster
        errors = 255**2 * F.avg_pool2d(F.avg_pool2d(errors, 4), 3, 1, 1, count_include_pad=False)
        weights = (-4 * errors / (errors.amin(1, keepdim=True) + 1)).softmax(1).unflatten(1, (self.side, self.side))
        return torch.cat([weights.sum(2), weights.sum(1)], 1)

    @torch.autocast("cpu", enabled=False)
    def warps(self, frame, shifts):
        """(batch, rows, columns, warps, 4, 4), from (batch, rows, columns, 2, warps, shifts)."""
        patches = self.padded(frame).unfold(1, self.side + 3, 4).unfold(2, self.side + 3, 4)
        vertical, horizontal = torch.tensordot(shifts, self.toeplitz, 1).unbind(3)
        return (vertical.flatten(3, 4) @ patches).unflatten(3, (2, 4)) @ horizontal.mT

    def forward(self, frame, before, expected, output, cell):
        matches = self.match(frame, before)
        changes = space_to_depth(2 * torch.cat([frame, frame - before, frame - expected], 1), 4)
        places = torch.stack(torch.meshgrid(*(torch.linspace(-1, 1, n) for n in matches.shape[2:]), indexing="ij"))
        fine = self.stem(torch.cat([changes, 3 * (matches - 1 / self.side), places.expand(len(frame), -1, -1, -1)], 1))
        fine = fine.relu()
        coarse = self.down(space_to_depth(fine, 2)).relu()
        input_gate, forget_gate, candidate, output_gate = self.conv_lstm(torch.cat([coarse, output], 1)).chunk(4, 1)
        cell = torch.sigmoid(forget_gate + 1) * cell + input_gate.sigmoid() * candidate.tanh()
        output = output_gate.sigmoid() * cell.tanh()
        fine = (fine + depth_to_space(self.up(output), 2)).relu()
        fine = fine + self.mix(fine).relu()
        logits, trust, gains, residual = self.head(fine).float().permute(0, 2, 3, 1).split(self.sizes, -1)
        priors = (matches.permute(0, 2, 3, 1).unflatten(3, (2, 1, -1)) + 0.02).log()
        trust = trust.unflatten(3, (2, 2, 1)) + torch.tensor([[1.5], [0.5]])
        shifts = (2 * logits.unflatten(3, (2, 2, -1)) + trust * priors).softmax(-1)
        moved = ((0.5 + gains.unflatten(3, (2, 16)) / 4) * self.warps(frame, shifts).flatten(4)).sum(3)
        return depth_to_space((moved + residual / 8).permute(0, 3, 1, 2), 4), shifts, output, cell


class VideoPixelNetwork(nn.Module):
    def __init__(self, channels, dilations, conv_lstm_filters, decoder_blocks, context_frames, motion_range, **more):
        super().__init__()
        self.context_frames = context_frames
        self.free_steps = more["free_steps"]
        self.forecaster = Forecaster(conv_lstm_filters, motion_range)
        self.encoder = nn.Sequential(
            nn.Conv2d(4, 2 * channels, 7, padding=3), *(MultiplicativeBlock(channels, d) for d in dilations)
        )
        self.conditioning = nn.Conv2d(2 * channels, 2 * channels, 1)
        self.stem = CausalConv(1, 2 * channels, taps=4)
        self.decoder = nn.Sequential(
            *(MultiplicativeBlock(channels) for _ in range(decoder_blocks)), nn.Conv2d(2 * channels, 1, 1)
        )
        self.outer = [self.encoder[0], self.stem, self.decoder[-1], self.forecaster.head]
        self.stored = {"encoder_stem": self.encoder[0], "forecaster": self.forecaster, "head": self.decoder[-1]}
        self.stored |= {"conditioning": self.conditioning, "decoder_stem": self.stem}
        self.stored |= numbered("encoder", self.encoder[1:]) | numbered("decoder", self.decoder[:-1])

    @torch.compiler.disable(recursive=False)  # so that the forecaster is compiled once, and not for each frame
    def forecast(self, clips, end):
        before = expected = clips[0]
        output = cell = torch.zeros(*clips[0, :, 0, ::8, ::8].shape, self.forecaster.filters).permute(0, 3, 1, 2)
        steps = []
        for time in range(len(clips) - 1):
            frame = clips[time] if time < end else expected
            *step, output, cell = self.forecaster(frame, before, expected, output, cell)
            steps.append(step)
            before = frame
            expected = step[0].detach().clamp(0, 1)
        return map(torch.stack, zip(*steps, strict=True))

    def forward(self, batch):
        clips = batch["clip"].transpose(0, 1)[:, :, None].contiguous() / 255  # time first
        first = self.context_frames
        end = len(clips) - self.free_steps
        forecasts, shifts = self.forecast(clips, end)
        truth = clips[1:]
        is_clipped = (forecasts < 0) & (truth == 0) | (forecasts > 1) & (truth == 1)
        squared_errors = ((forecasts - truth).square() * ~is_clipped).sum((2, 3, 4)).mean()

        now, forecast, shifts = (x[first - 1 : end - 1].detach().flatten(0, 1) for x in (clips, forecasts, shifts))
        forecast = forecast.clamp(0, 1)
        warps = self.forecaster.warps(now, F.one_hot(shifts.argmax(-1), shifts.shape[-1]).float())
        warps = depth_to_space(warps.permute(0, 4, 5, 3, 1, 2).flatten(1, 3), 4)
        x = self.conditioning(self.encoder(torch.cat([now, forecast, warps], 1) * (255 / 64)))
        frames = clips[first:end].flatten(0, 1)
        logits = self.decoder(x + self.stem((frames - forecast) * (255 / 32))).float()
        logits = logits + torch.log((255 * forecast + 0.5) / (255.5 - 255 * forecast))
        nats = F.binary_cross_entropy_with_logits(logits, frames, reduction="sum") / len(frames)
        floor = (torch.special.entr(frames) + torch.special.entr(1 - frames)).sum() / len(frames)
        return nats + squared_errors, nats.detach() - floor
