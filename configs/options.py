"""The options that every task has. They hold for one launch, which is one start of the program."""

from .settings import EVERY_MODE, Settings, option, training_option


class CommandOptions(Settings):
    """What to do"""

    mode: str = option("train", "What to do.", choices=EVERY_MODE)
    run_dir: str | None = option(
        None,
        "Where the run lives; by default runs/<task>-<data>.",
        aliases=("train_dir", "save_dir", "checkpoint_dir"),
    )
    fresh: bool = option(False, "Start over. The old run is renamed, not deleted.")
    dry_run: bool = option(False, "Check and describe the data, draw some examples, and train nothing.")
    checkpoint: str | None = option(None, "latest, best or a file. By default latest to train, and best otherwise.")
    split: str = option("test", "The part to evaluate.", choices=("train", "validation", "val", "test"))
    input: tuple[str, ...] = option((), "Files or folders to predict from.")
    output: str | None = option(None, "Where predictions, reports or an export go.")
    format: str = option("saved_model", "What to export.", choices=("saved_model", "onnx", "graph", "litert"))


class LengthOptions(Settings):
    """How long it trains"""

    epochs: int | None = training_option(
        None, "By default, chosen from the amount of data.", minimum=1, aliases=("num_epochs", "epochs_num")
    )
    steps_per_epoch: int | None = training_option(
        None, "By default, one pass over the data.", minimum=1, aliases=("iters_per_epoch",)
    )
    max_steps: int | None = training_option(None, "End at this step, whatever --epochs says.", minimum=1)
    # Not stored: it is the time that one job has, which says nothing about the next.
    time_limit: float | None = option(
        None, "Save and exit with status 75 within this time: seconds, 23h or 1h30m.", minimum=0, is_duration=True
    )


class SavingOptions(Settings):
    """What it saves and logs"""

    save_every: int = training_option(500, "Steps between checkpoints. Each epoch's end is saved too.", minimum=0)
    save_every_seconds: float | None = training_option(
        None, "Also save by the clock: seconds, or as in 10m.", minimum=0, is_duration=True
    )
    max_to_keep: int = training_option(3, "How many of the newest checkpoints stay.", minimum=1)
    keep_every: int = training_option(0, "Keep every Nth epoch's checkpoint for good; 0 for none.", minimum=0)
    best_from_epoch: int = training_option(1, "The first epoch that may be best.", minimum=0)
    log_every: int = training_option(100, "Steps between lines in the log.", minimum=0)
    summary_every: int = training_option(50, "Steps between points in TensorBoard.", minimum=0)
    test_every: int = training_option(5, "Epochs between previews in samples/. The last always has one.", minimum=1)
    # Not stored: a run may be someone else's, so it never chooses a folder to write to.
    summary_dir: str | None = option(None, "TensorBoard's folder; by default logs/ in the run.")
    cache_dir: str | None = option(None, "Where converted data goes; by default your cache folder.")
    verbosity: int = option(0, "1 or more shows the framework's own messages.", aliases=("v",))


class HardwareOptions(Settings):
    """Where it runs"""

    backend: str = training_option(
        "tensorflow",
        "The framework. Without the flag, KERAS_BACKEND says which, or else the run.",
        choices=("tensorflow", "jax", "torch"),
    )
    device: str = training_option("auto", "auto, cpu, gpu, or some GPUs, as in gpu:0,2.")
    strategy: str = training_option(
        "auto", "How to spread training.", choices=("auto", "single", "mirrored", "multi_worker")
    )
    precision: str = training_option(
        "auto", "The arithmetic.", choices=("auto", "float32", "mixed_float16", "mixed_bfloat16")
    )
    jit_compile: bool | None = training_option(None, "Compile the whole step with XLA; by default where that pays.")
    deterministic: bool | None = training_option(
        None, "Repeat bit for bit on a GPU too, as by default; without it, steps are faster."
    )
    log_device_placement: bool = option(False, "Log the device of every operation.")
