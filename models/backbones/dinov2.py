"""DINOv2's vision transformer (Oquab et al., arXiv 2304.07193), from the tensors that Transformers names."""

import itertools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from ...core.errors import UserError
from ..backends import Tensor
from ..stored_model import Weights, numbered, weights_of
from .base import Arrays, Backbone, Config, Tensors, Unsupported

HEAD_WIDTH = 64  # of attention, in every published size
LAYER_NORM_EPSILON = 1e-6
ASSUMED = {"model_type": "dinov2", "hidden_act": "gelu", "layer_norm_eps": LAYER_NORM_EPSILON, "use_swiglu_ffn": False}


class Dinov2(Backbone):
    """Its features are the class token beside the mean of the patches' tokens, as in the paper's linear evaluation.

    The sum that runs through the blocks stays in float32 in every precision.
    """

    first_tensor = "embeddings.patch_embeddings.projection.weight"

    def __init__(self, image_size: int, patch_size: int, channels: int, mlp_size: int, heads: int, depth: int) -> None:
        super().__init__()
        if image_size % patch_size:
            raise UserError(
                f"--image_size={image_size} does not suit this backbone, which cuts images into patches of "
                f"{patch_size} pixels. Give a multiple of that, such as {16 * patch_size}."
            )
        self.patch_size = patch_size
        self.grid = image_size // patch_size
        self.width = 2 * channels
        self.embedding = _dense(3 * patch_size**2, channels)
        # The first row is the class token, with its position added.
        self.positions = self.add_weight(
            shape=(1 + self.grid**2, channels), initializer="zeros", trainable=False, autocast=False, name="positions"
        )
        self.blocks = [Block(channels, mlp_size, heads) for _ in range(depth)]
        self.norm = _layer_norm(channels)
        self.built = True

    def call(self, pixels: Tensor) -> Tensor:
        rows = ops.reshape(pixels, [-1, self.patch_size, self.grid, 3 * self.patch_size])
        patches = ops.reshape(ops.transpose(rows, [0, 2, 1, 3]), [-1, 3 * self.patch_size**2])
        length, channels = self.positions.shape
        tokens = ops.reshape(ops.cast(self.embedding(patches), "float32"), [-1, length - 1, channels])
        tokens = ops.pad(tokens, [[0, 0], [1, 0], [0, 0]]) + self.positions.value
        for block in self.blocks:
            tokens = block(tokens)
        tokens = ops.reshape(self.norm(ops.reshape(tokens, [-1, channels])), [-1, length, channels])
        return ops.concatenate([tokens[:, 0], ops.mean(tokens[:, 1:], axis=1)], axis=1)

    def stored_weights(self) -> Weights:
        layers = {"embedding": self.embedding, "norm": self.norm} | numbered("block", self.blocks)
        return {"positions": self.positions} | weights_of(layers)

    @staticmethod
    def layout_of(tensors: Tensors, config: Config) -> dict[str, Any]:
        for name, value in ASSUMED.items():
            if config.get(name, value) != value:
                raise Unsupported(f"its {name} is {config[name]!s:.60}")
        if "embeddings.register_tokens" in tensors:
            raise Unsupported("it has register tokens")
        channels, colours, patch_size, _ = tensors[Dinov2.first_tensor].shape
        if colours != 3:
            raise Unsupported("its first layer does not take RGB")
        heads = config.get("num_attention_heads", channels // HEAD_WIDTH)
        if not isinstance(heads, int) or heads < 1 or channels % heads:
            raise Unsupported(f"its {channels} channels do not make {heads!s:.60} heads")
        return {
            "patch_size": patch_size,
            "channels": channels,
            "mlp_size": len(tensors["encoder.layer.0.mlp.fc1.weight"]),
            "heads": heads,
            "depth": next(n for n in itertools.count() if f"encoder.layer.{n}.norm1.weight" not in tensors),
        }

    def convert(self, tensors: Tensors) -> Arrays:
        kernel = tensors[self.first_tensor]
        positions = tensors["embeddings.position_embeddings"][0]
        class_token = tensors["embeddings.cls_token"][0] + positions[:1]
        arrays = {
            "embedding.kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel)),
            "embedding.bias": tensors["embeddings.patch_embeddings.projection.bias"],
            "positions": np.vstack([class_token, _resize_grid(positions[1:], self.grid)]),
            "norm.gamma": tensors["layernorm.weight"],
            "norm.beta": tensors["layernorm.bias"],
        }
        for number in range(len(self.blocks)):
            converted = Block.convert(tensors, f"encoder.layer.{number}")
            arrays |= {f"block_{number}.{name}": array for name, array in converted.items()}
        return arrays


class Block(keras.Layer):
    """Self-attention, then an MLP. Each one's LayerScale is folded into its last layer."""

    def __init__(self, channels: int, mlp_size: int, heads: int) -> None:
        super().__init__(trainable=False, autocast=False)
        self.heads = heads
        self.attention_norm = _layer_norm(channels)
        self.query_key_value = _dense(channels, 3 * channels)
        self.projection = _dense(channels, channels)
        self.mlp_norm = _layer_norm(channels)
        self.expand = _dense(channels, mlp_size)
        self.reduce = _dense(mlp_size, channels)
        self.built = True

    def call(self, tokens: Tensor) -> Tensor:
        _, length, channels = tokens.shape
        x = ops.reshape(tokens, [-1, channels])  # a product of plain matrices is fused with its bias
        x = x + ops.cast(self._attend(self.attention_norm(x), length), "float32")
        x = x + ops.cast(self.reduce(_gelu(self.expand(self.mlp_norm(x)))), "float32")
        return ops.reshape(x, [-1, length, channels])

    def _attend(self, x: Tensor, length: int) -> Tensor:
        channels = x.shape[-1]
        head_width = channels // self.heads
        projected = ops.reshape(self.query_key_value(x), [-1, length, 3, self.heads, head_width])
        queries, keys, values = ops.unstack(ops.transpose(projected, [2, 0, 3, 1, 4]))  # (batch, heads, length, width)
        weights = ops.softmax((queries * head_width**-0.5) @ ops.transpose(keys, [0, 1, 3, 2]))
        return self.projection(ops.reshape(ops.transpose(weights @ values, [0, 2, 1, 3]), [-1, channels]))

    def stored_weights(self) -> Weights:
        names = ("attention_norm", "query_key_value", "projection", "mlp_norm", "expand", "reduce")
        layers = (self.attention_norm, self.query_key_value, self.projection, self.mlp_norm, self.expand, self.reduce)
        return weights_of(dict(zip(names, layers, strict=True)))

    @staticmethod
    def convert(tensors: Tensors, block: str) -> Arrays:
        def tensor(name: str) -> np.ndarray:
            return tensors[f"{block}.{name}"]

        def joined(kind: str) -> np.ndarray:
            return np.concatenate([tensor(f"attention.attention.{part}.{kind}") for part in ("query", "key", "value")])

        attention_scale = tensor("layer_scale1.lambda1")
        mlp_scale = tensor("layer_scale2.lambda1")
        return {
            "attention_norm.gamma": tensor("norm1.weight"),
            "attention_norm.beta": tensor("norm1.bias"),
            "query_key_value.kernel": joined("weight").T,
            "query_key_value.bias": joined("bias"),
            "projection.kernel": tensor("attention.output.dense.weight").T * attention_scale,
            "projection.bias": tensor("attention.output.dense.bias") * attention_scale,
            "mlp_norm.gamma": tensor("norm2.weight"),
            "mlp_norm.beta": tensor("norm2.bias"),
            "expand.kernel": tensor("mlp.fc1.weight").T,
            "expand.bias": tensor("mlp.fc1.bias"),
            "reduce.kernel": tensor("mlp.fc2.weight").T * mlp_scale,
            "reduce.bias": tensor("mlp.fc2.bias") * mlp_scale,
        }


def _dense(inputs: int, outputs: int) -> keras.Layer:
    layer = keras.layers.Dense(outputs, kernel_initializer="zeros", trainable=False)
    layer.build((None, inputs))
    return layer


def _layer_norm(channels: int) -> keras.Layer:
    layer = keras.layers.LayerNormalization(epsilon=LAYER_NORM_EPSILON, trainable=False, dtype="float32")
    layer.build((None, channels))
    return layer


def _gelu(x: Tensor) -> Tensor:
    """TensorFlow's own goes through `erfc`, which ONNX lacks. LiteRT lacks `erf`, but knows this very formula."""
    return (x * 0.5) * (ops.erf(x * math.sqrt(0.5)) + 1.0)


def _resize_grid(cells: np.ndarray, side: int) -> np.ndarray:
    """Interpolates (cells, channels) of a square grid as PyTorch's bicubic mode does. TensorFlow has another kernel."""
    old_side = math.isqrt(len(cells))
    centres = (np.arange(side)[:, None] + 0.5) * old_side / side - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    distances = np.abs(taps - centres)
    a = -0.75  # of Keys's cubic kernel
    near = ((a + 2) * distances - (a + 3)) * distances**2 + 1
    far = a * (((distances - 5) * distances + 8) * distances - 4)
    matrix = np.zeros((side, old_side))
    np.add.at(matrix, (np.arange(side)[:, None], taps.clip(0, old_side - 1)), np.where(distances <= 1, near, far))
    grid = cells.reshape(old_side, old_side, -1)
    return np.einsum("ai,bj,ijc->abc", matrix, matrix, grid, optimize=True).reshape(side**2, -1)
