# ruff: noqa: F811
import pytest
from flaky_bucket import bucket  # noqa: F401
from samples import TINY


@pytest.mark.parametrize(
    "file", ["run/best.keras", "run/checkpoints/step-00000400.ckpt", "{bucket}/run/checkpoints/step-00000400.ckpt"]
)
def test_a_new_run_from_an_old_model_takes_its_shape_where_the_defaults_have_changed(file, stored, bucket, cli):
    stored("video_pixel")
    bucket.fs.put("run", f"{bucket.url}/run", recursive=True)
    file = file.format(bucket=bucket.url)
    flags = [flag for flag in TINY["video_pixel"].split() if not flag.startswith(("--dil", "--conv_lstm", "--free"))]
    steps = 1 if file.endswith(".keras") else 401
    log = cli("--task=video_pixel", "--data_dir=data", f"--checkpoint={file}", f"--max_steps={steps}", *flags).err
    assert "--coarse_path=false --conv_lstm_filters=4 --dilations=2 --free_steps=0 --pixel_output=softmax" in log
    assert "Starting from" in log
