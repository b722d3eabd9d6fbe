"""The TensorFlow backend."""

import tensorflow as tf


def describe_devices() -> str:
    details = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    gpus = ", ".join(f"GPU:{number} ({gpu.get('device_name', 'unnamed')})" for number, gpu in enumerate(details))
    return f"Devices: CPU, {gpus or 'no GPU'}"
