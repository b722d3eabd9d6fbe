"""Batch normalisation through the fused kernel. Keras trains it through a dozen separate operations."""

import tensorflow as tf

CHANNEL_BLOCK = 16  # in bfloat16, oneDNN takes ten times as long over channels that do not fill such blocks


def batch_norm(
    inputs: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float, on_cpu: bool
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The outputs, mean and variance. In bfloat16 on a CPU, channels of zeros fill the last block meanwhile."""
    channels = inputs.shape[-1]
    spare = -channels % CHANNEL_BLOCK
    if spare and inputs.dtype == tf.bfloat16 and on_cpu:
        padded = [tf.pad(part, [(0, 0)] * (part.shape.rank - 1) + [(0, spare)]) for part in (inputs, gamma, beta)]
        results = tf.compat.v1.nn.fused_batch_norm(*padded, epsilon=epsilon)
        outputs, mean, variance = (tf.split(part, [channels, spare], axis=-1)[0] for part in results)
    else:
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(inputs, gamma, beta, epsilon=epsilon)
    count = tf.cast(tf.size(inputs) // channels, tf.float32)
    return outputs, mean, variance * ((count - 1) / count)  # the kernel's variance is unbiased, and Keras's is not
