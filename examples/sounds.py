"""A whole task of one's own, which classifies short sounds. It gets every flag, the run folder and exact resuming.

reprise --task=examples/sounds.py:Sounds                      # on generated tones
reprise --task=examples/sounds.py:Sounds --data_dir=sounds    # WAV files of one rate, in a folder for each class
"""

import keras
import numpy as np
from keras import layers, ops
from scipy import signal
from scipy.io import wavfile

from reprise.configs import Config, setting
from reprise.tasks import CustomModel, Examples, Kind, Scores, Task, corpus_of, named_inputs, write_predictions


class SoundConfig(Config):
    task = "sounds"
    has_demo = True
    example_budget = 10_000  # another default for a flag that every task has
    channels: int = setting(32, "Of each convolution.", minimum=1)  # a new flag


class SoundClassifier(CustomModel):
    def __init__(self, class_names, channels):
        super().__init__(metric_names=["accuracy"])
        self.class_names = class_names
        convolutions = [layers.Conv1D(channels, 5, strides=2, activation="relu") for _ in range(3)]
        head = [layers.GlobalMaxPooling1D(), layers.Dropout(0.2), layers.Dense(len(class_names))]
        self.network = keras.Sequential([keras.Input((None, 129)), *convolutions, *head])

    def call(self, spectrograms, training=False):
        return self.network(spectrograms, training=training)  # (batch, classes)

    def score(self, batch, training):
        logits = self(batch["spectrogram"], training=training)
        losses = ops.sparse_categorical_crossentropy(batch["label"], logits, from_logits=True)
        hits = ops.equal(ops.argmax(logits, axis=-1), batch["label"])
        return Scores(losses, batch["weight"], {"accuracy": (hits, batch["weight"])})


def spectrogram(samples):
    """(126, 129): time by frequency, of the first 16,000 samples. A shorter sound is repeated."""
    mono = np.resize(samples.reshape(len(samples), -1).mean(axis=1), 16_000)
    _, _, spectrum = signal.stft((mono - mono.mean()) / (mono.std() + 1e-9))
    return np.log1p(30 * np.abs(spectrum.T)).astype(np.float32)


class Sounds(Task):
    config_class = SoundConfig
    model_class = SoundClassifier
    monitor = ("accuracy", "max")
    kind = Kind("sound", {".wav"}, label="class")

    def read(self):
        if self.config.data_dir:
            return self.read_files(lambda row: (spectrogram(wavfile.read(row.file)[1]), row.label))
        phases = np.outer(np.linspace(0.1, 0.5, 100), np.arange(16_000))
        waves = {"sine": np.sin, "square": signal.square, "sawtooth": signal.sawtooth}
        items = [(spectrogram(wave(phase)), name) for name, wave in waves.items() for phase in phases]
        return corpus_of(items, classes=[name for _, name in items])

    def model_arguments(self, corpus, splits):
        return {"class_names": sorted({row.label for row in corpus.rows}), "channels": self.config.channels}

    def examples(self, model, items, training):
        def load(index, context):  # draw only from `context.rng`, so that a resumed run sees the same batches
            frames, name = items[index]
            shift = context.rng.integers(len(frames)) if training and self.config.augment_data else 0
            return {"spectrogram": np.roll(frames, shift, axis=0), "label": np.int32(model.class_names.index(name))}

        return Examples(len(items), load)

    def predict(self, model, samples):
        def row(file):
            logits = ops.convert_to_numpy(model(spectrogram(wavfile.read(file)[1])[None]))
            return str(file), model.class_names[logits.argmax()]

        files = named_inputs(self.config.input, self.kind.suffixes, "sounds")
        write_predictions(["file", "class"], map(row, files), self.config.output)
