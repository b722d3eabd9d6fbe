"""Makes models/line_finder.npz, the general line finder, from generated pages alone.

    python tools/train_line_finder.py

Stopped and started again, it goes on from its checkpoints.
"""

import argparse
import functools
from pathlib import Path

from reprise.runner.startup import load_backend

load_backend("tensorflow")

import keras
import numpy as np
from generated_pages import generate_page

from reprise.callbacks import Resume
from reprise.configs import OcrConfig
from reprise.data.pages.baselines import training_crops
from reprise.data.stream import training_stream
from reprise.models.line_finder import GENERAL_WEIGHTS, LineFinder
from reprise.models.optimizers.muon import Muon, WarmUpAndDecay
from reprise.runner.backends import framework

BATCH_SIZE = 4
STEPS_PER_EPOCH = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=800)
    parser.add_argument("--epochs", type=int, default=18)
    parser.add_argument("--checkpoints", default="runs/line_finder")
    parser.add_argument("--output", type=Path, default=GENERAL_WEIGHTS)
    flags = parser.parse_args()

    crops = training_crops([generate_page(seed) for seed in range(flags.pages)])
    keras.utils.set_random_seed(0)
    finder = LineFinder()
    rate = WarmUpAndDecay(0.005, flags.epochs * STEPS_PER_EPOCH, 0.02)
    outer = [weight for layer in finder.outer_layers() for weight in layer.weights]
    finder.compile(Muon(rate, outer, decay_rate=0.05), jit_compile=False)
    resume = Resume(flags.checkpoints, positioned=True)
    batches = framework.choose_replicas(OcrConfig()).feed(
        functools.partial(training_stream, crops, BATCH_SIZE, 0, resume.step)
    )
    finder.fit(
        batches, epochs=flags.epochs, steps_per_epoch=STEPS_PER_EPOCH, callbacks=[resume], shuffle=False, verbose=2
    )
    np.savez(flags.output, **finder.export_weights().arrays)


if __name__ == "__main__":
    main()
