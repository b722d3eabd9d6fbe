"""A user's own script. Each format stores the checkpoints that it left when it was stopped within its third epoch."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from reprise.callbacks import BestCheckpoint, Diagnostics, Resume, Summaries

X = np.random.RandomState(0).randn(48, 5).astype(np.float32)
Y = X[:, :1] * X[:, 1:2]
STOPPED_AT, SAVED_AT = 17, 16


class Stopped(Exception):
    pass


def train(folder, stop=False):
    """Returns the final weights and the history. `EarlyStopping` ends the run, two epochs after the checkpoint's."""
    keras.utils.set_random_seed(3)
    hidden = [layers.Dense(6, "tanh"), layers.BatchNormalization(), layers.Dropout(0.2)]
    model = keras.Sequential([keras.Input((5,)), *hidden, layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.02), "mse", metrics=["mae"], jit_compile=False)
    batches = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(30, seed=1).batch(8)

    def stop_once_due(batch, logs):
        if stop and int(model.optimizer.iterations) == STOPPED_AT:
            raise Stopped

    callbacks = [
        Resume(f"{folder}/checkpoints", 4, [keras.callbacks.EarlyStopping(patience=4, min_delta=10)], max_to_keep=1),
        BestCheckpoint(f"{folder}/best.keras"),
        Summaries(f"{folder}/logs"),
        Diagnostics(),
        keras.callbacks.LambdaCallback(on_train_batch_end=stop_once_due),
    ]
    validation = (X[:16] + 0.3, Y[:16])
    history = model.fit(batches, validation_data=validation, epochs=20, shuffle=False, verbose=0, callbacks=callbacks)
    return model.get_weights(), history.history
