"""timm's ResNets (He et al., arXiv 1512.03385), with or without a deep stem and pooled shortcuts."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from ..backends import Tensor
from ..layers.convolution import Conv2D
from ..stored_model import Weights, weights_of
from .base import Arrays, Backbone, Config, Tensors, Unsupported

# Others, such as resnetblur50, have the same tensors and compute something else with them.
ARCHITECTURES = re.compile(r"resnet\d+[cdst]?|wide_resnet\d+_2")
BATCH_NORM_EPSILON = 1e-5


class ResNet(Backbone):
    """Each batch norm is folded into the convolution before it. The convolutions have timm's names.

    Args:
        kernels: Each convolution's side, input channels and output channels.
        depths: The residual blocks in each stage.
    """

    first_tensor = "layer1.0.conv1.weight"

    def __init__(self, image_size: int, kernels: Mapping[str, Sequence[int]], depths: Sequence[int]) -> None:
        super().__init__()
        self.depths = tuple(depths)
        self.convolutions = {}
        for name, (side, inputs, outputs) in sorted(kernels.items()):
            stride = 2 if _halves_the_map(name, kernels) else 1
            padding = "same" if stride == 1 else "valid"
            convolution = Conv2D(outputs, side, stride, padding, kernel_initializer="zeros", trainable=False)
            convolution.build((None, None, None, inputs))
            self.convolutions[name] = convolution
        self.width = self.convolutions[self._branch(f"layer{len(depths)}.0")[-1]].filters
        self.built = True

    def call(self, pixels: Tensor) -> Tensor:
        x = pixels
        for name in self._named("conv1"):
            x = ops.relu(self._convolve(name, x))
        x = ops.max_pool(_pad(x, 1), 3, 2)  # after a ReLU, no value is below the padding's zeros
        for stage, depth in enumerate(self.depths, 1):
            for number in range(depth):
                x = self._block(f"layer{stage}.{number}", x, halves=stage > 1 and number == 0)
        return ops.mean(ops.cast(x, "float32"), axis=(1, 2))

    def _block(self, block: str, x: Tensor, halves: bool) -> Tensor:
        shortcut = x
        for name in self._named(f"{block}.downsample"):
            if halves and name.endswith(".1"):  # timm's number 0 is then the pooling
                shortcut = ops.average_pool(shortcut, 2, 2, "same")
            shortcut = self._convolve(name, shortcut)
        *inner, last = self._branch(block)
        for name in inner:
            x = ops.relu(self._convolve(name, x))
        return ops.relu(self._convolve(last, x) + shortcut)

    def _convolve(self, name: str, x: Tensor) -> Tensor:
        convolution = self.convolutions[name]
        if convolution.padding == "valid":  # with a stride, "same" pads unevenly, and PyTorch does not
            x = _pad(x, convolution.kernel_size[0] // 2)
        return convolution(x)

    def _branch(self, block: str) -> list[str]:
        return self._named(f"{block}.conv")

    def _named(self, prefix: str) -> list[str]:
        return [name for name in self.convolutions if name.startswith(prefix)]

    def stored_weights(self) -> Weights:
        return weights_of(self.convolutions)

    @staticmethod
    def layout_of(tensors: Tensors, config: Config) -> dict[str, Any]:
        if config and not ARCHITECTURES.fullmatch(str(config.get("architecture"))):
            raise Unsupported(f"its architecture is {config.get('architecture')!s:.60}")
        kernels = {}
        for name, tensor in tensors.items():
            if match := re.fullmatch(r"(conv1(?:\.\d)?|layer\d\.\d+\.(?:conv\d|downsample\.\d))\.weight", name):
                if tensor.ndim == 4:
                    outputs, inputs, side, _ = tensor.shape
                    kernels[match[1]] = [side, inputs, outputs]
            elif tensor.ndim > 1 and name != "fc.weight":
                raise Unsupported(f"it has the tensor {name:.60}")
        if kernels.get("conv1", kernels.get("conv1.0", [0, 0]))[1] != 3:
            raise Unsupported("its first layer does not take RGB")
        if kernels["layer1.0.conv2"][1] != kernels["layer1.0.conv1"][2]:
            raise Unsupported("its convolutions are grouped")
        depths = [
            next(number for number in itertools.count() if f"layer{stage}.{number}.conv1" not in kernels)
            for stage in range(1, 5)
        ]
        return {"kernels": kernels, "depths": depths}

    def convert(self, tensors: Tensors) -> Arrays:
        arrays = {}
        for name in self.convolutions:
            norm = _norm_after(name)
            scale = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + BATCH_NORM_EPSILON)
            arrays[f"{name}.kernel"] = tensors[f"{name}.weight"].transpose(2, 3, 1, 0) * scale
            arrays[f"{name}.bias"] = tensors[f"{norm}.bias"] - tensors[f"{norm}.running_mean"] * scale
        return arrays


def _halves_the_map(name: str, kernels: Mapping[str, Sequence[int]]) -> bool:
    """The stem's first convolution does. So do a later stage's first 3x3 one, and its unpooled shortcut."""
    match = re.fullmatch(r"(layer[2-4]\.0)\.(.+)", name)
    if match is None:
        return name in ("conv1", "conv1.0")
    is_bottleneck = f"{match[1]}.conv3" in kernels
    return match[2] in ("conv2" if is_bottleneck else "conv1", "downsample.0")


def _norm_after(convolution: str) -> str:
    """timm's name for it: `bn2` after `conv2`, and the next number in a sequence of layers."""
    if convolution == "conv1.6":  # the last of a deep stem
        return "bn1"
    sequence, _, last = convolution.rpartition(".")
    return f"{sequence}.{int(last) + 1}" if last.isdecimal() else convolution.replace("conv", "bn")


def _pad(maps: Tensor, margin: int) -> Tensor:
    return ops.pad(maps, [[0, 0], [margin, margin], [margin, margin], [0, 0]]) if margin else maps
