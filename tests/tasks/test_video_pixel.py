from pathlib import Path

import keras
import numpy as np
from samples import write

from reprise.configs.video_pixel import VideoConfig
from reprise.models.video_pixel_network import VideoPixelNetwork
from reprise.tasks.video_pixel import VideoPrediction

PREDICT = ["--run_dir=run", "--mode=predict", "--frames=1"]


def test_predict_works_in_batches_and_gives_what_each_clip_gives_alone(stored, cli, monkeypatch):
    stored("video_pixel")
    clips = np.load("data/clips.npy")
    np.save("short.npy", clips[0, :3])
    batches = []
    sample_each = VideoPixelNetwork.sample_each

    def recording(model, batch, *arguments):
        batches.append(batch.shape[:2])
        return sample_each(model, batch, *arguments)

    monkeypatch.setattr(VideoPixelNetwork, "sample_each", recording)
    cli(
        *PREDICT, "--input=short.npy", "--input=data/clips.npy", "--batch_size=4", "--temperature=1", "--output=out.npy"
    )
    assert batches == [(4, 3), (4, 10), (4, 10)]
    model = keras.saving.load_model("run/best.keras")
    alone = [model.sample(clip[None], 1, temperature=1)[0] for clip in (clips[0, :3], *clips[:, -10:])]
    assert np.mean(np.load("out.npy") == alone) > 0.99  # rounding may tip a pixel between two likely values


def test_predict_refuses_a_bad_later_input_or_output_before_it_samples(stored, cli, monkeypatch):
    stored("video_pixel")
    monkeypatch.delattr(VideoPixelNetwork, "sample_each")
    write("cut.gif", b"GIF89a")
    assert "cut.gif" in cli(*PREDICT, "--input=data/clips.npy", "--input=cut.gif", status=2).err
    content = Path("data/clips.npy").read_bytes()
    assert "would replace" in cli(*PREDICT, "--input=data", "--output=data/clips.npy", status=2).err
    assert Path("data/clips.npy").read_bytes() == content


def test_the_summary_shows_how_an_array_was_read():
    np.save("a.npy", np.random.RandomState(0).randint(10, 200, (9, 5, 20, 30), np.uint8))
    task = VideoPrediction(VideoConfig(data_dir="a.npy", frame_size=(20, 30), array_order="time_first"))
    summary = task.summarize(task.split(task.read()))
    assert list(summary.ranges.values()) == [(9, 9), (20, 20), (30, 30), (10, 199)]
    assert sorted(name for name, _ in summary.examples) == [f"a.npy, clip {number}" for number in range(1, 6)]
    assert summary.examples[0][1] == "9 frames of 20x30, in train"
