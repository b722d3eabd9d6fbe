"""Trains a PyTorch twin from the weights of Reprise's model, with the same optimizer."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torch_motion import MotionGenerator
from torch_twins import ImageClassifier, LineReader
from torch_video import CausalConv, VideoPixelNetwork

TWINS = {
    "cifar_crnn": ImageClassifier,
    "ocr_ctc": LineReader,
    "motion_rnn": MotionGenerator,
    "video_pixel": VideoPixelNetwork,
}


class Muon(torch.optim.Optimizer):
    """With the arithmetic of Reprise's. PyTorch's own takes no convolutions, and always works in bfloat16."""

    def __init__(self, parameters, lr, weight_decay, gated):
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self.gated = gated

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for parameter in group["params"]:
            momentum = self.state[parameter].setdefault("momentum", torch.zeros_like(parameter))
            look_ahead = parameter.grad.lerp(momentum.lerp_(parameter.grad, 0.1), 0.9).flatten(1)
            blocks = look_ahead.chunk(4 if parameter in self.gated else 1)
            direction = torch.cat([newton_schulz(block) for block in blocks]).reshape(parameter.shape)
            parameter.mul_(1 - group["lr"] * group["weight_decay"])
            parameter.sub_(direction, alpha=group["lr"] * 0.2 * max(blocks[0].shape) ** 0.5)


def newton_schulz(matrix):
    if len(matrix) > matrix.shape[1]:
        return newton_schulz(matrix.T).T

    def polynomial(gram):
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal().add_(3.4445)
        return factor

    matrix = matrix / (matrix.norm() + 1e-15)
    if matrix.shape[1] < 2 * len(matrix):
        for _ in range(4):
            matrix = polynomial(matrix @ matrix.T) @ matrix
        return matrix
    gram = matrix @ matrix.T
    factor = polynomial(gram)
    product = factor
    for _ in range(3):
        gram = factor @ gram @ factor
        factor = polynomial(gram)
        product = factor @ product
    return product @ matrix


def stored_tensors(thing, name=""):
    """Yields each tensor of a twin under Reprise's name for it, as a view with Keras's order of axes."""
    prefix = f"{name}." if name else ""
    if isinstance(thing, torch.Tensor):
        yield name, thing
    elif hasattr(thing, "stored"):
        for part_name, part in thing.stored.items():
            yield from stored_tensors(part, prefix + part_name)
    elif isinstance(thing, nn.BatchNorm2d):
        yield f"{prefix}gamma", thing.weight
        yield f"{prefix}beta", thing.bias
    elif isinstance(thing, nn.LSTM):
        directions = [f"{prefix}forward.", f"{prefix}backward."] if thing.bidirectional else [prefix]
        for direction, (kernel, recurrent_kernel, bias, _) in zip(directions, thing.all_weights, strict=True):
            yield f"{direction}kernel", kernel.T
            yield f"{direction}recurrent_kernel", recurrent_kernel.T
            yield f"{direction}bias", bias
    else:
        axes = {nn.Linear: (1, 0), nn.Conv2d: (2, 3, 1, 0), CausalConv: (1, 2, 0)}[type(thing)]
        yield f"{prefix}kernel", thing.weight.permute(axes)
        if thing.bias is not None:
            yield f"{prefix}bias", thing.bias


def make_twin(task, arguments, weights):
    model = TWINS[task](**arguments)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
        for name, tensor in stored_tensors(model):
            tensor.copy_(torch.from_numpy(weights[name]))
    return model.to(memory_format=torch.channels_last)


def training_step(model, settings, compiled=False, bfloat16=False):
    """The function that trains on one batch, and returns the loss."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    outer = {parameter for layer in model.outer for parameter in layer.parameters()}
    hidden = {parameter for parameter in trained if parameter.ndim > 1} - outer
    gated = {parameter for layer in getattr(model, "gated", []) for parameter in layer.parameters()}
    rate = settings["learning_rate"] / 20  # about where a warm-up stands in the steps that are timed
    optimizers = [
        Muon([parameter for parameter in trained if parameter in hidden], rate, settings["weight_decay"], gated),
        torch.optim.AdamW([parameter for parameter in trained if parameter not in hidden], rate, fused=True),
    ]
    forward = torch.compile(model, options=getattr(model, "compile_options", None)) if compiled else model

    def step(batch):
        with torch.autocast(trained[0].device.type, torch.bfloat16, enabled=bfloat16):
            loss, metric = forward(batch)
        model.zero_grad()
        loss.backward()
        if settings["grad_clip"]:
            nn.utils.clip_grad_norm_(trained, settings["grad_clip"], foreach=True)
        for optimizer in optimizers:
            optimizer.step()
        float(metric)
        return loss.item()

    return step


def count_flops(step, batches):
    """The mean arithmetic of a step's matrix products and convolutions, with each convolution done directly."""
    # oneDNN's LSTM is one operation, which the counter does not know.
    with torch.backends.mkldnn.flags(enabled=False), FlopCounterMode(display=False) as counter:
        for batch in batches:
            step(batch)
    return counter.get_total_flops() / len(batches)
