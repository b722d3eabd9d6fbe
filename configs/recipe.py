"""The recipe that every task has: what a run stores, and what later commands take from it."""

from .settings import EVERY_MODE, Settings, data_setting, setting


class DataSettings(Settings):
    """Your data"""

    data_dir: str | None = data_setting(None, "Your data: a folder or a file.")
    dataset: str = data_setting("auto", "A named set, demo, or auto: your data, else the public set, else the demo.")
    labels: str | None = data_setting(
        None, "Where the labels are: a table, such as an edited examples.csv; `filenames`; or `folders`."
    )
    encoding: str | None = data_setting(None, "Of label files that are neither UTF-8 nor marked by a BOM: cp1252.")
    image_column: str | None = data_setting(None, "The table's column of files: its name, or its number from 1.")
    class_column: str | None = data_setting(None, "The table's column of classes.")
    text_column: str | None = data_setting(None, "The table's column of texts.")
    split_column: str | None = data_setting(None, "The table's column of splits, or none.")
    group_column: str | None = data_setting(None, "The table's column of groups, each kept in one split, or none.")
    split_names: str | None = data_setting(None, "What other names of splits and parts mean: unseen:test,*:train.")
    name_pattern: str | None = data_setting(
        None, r"A regular expression for the files' names, whose group is the label: (.+)_\d+"
    )
    skip_bad_files: bool = data_setting(False, "List the files that cannot be used, and go on without them.")
    val_fraction: float = setting(
        0.05, "Share cut for validation, where the data has no such part.", minimum=0, maximum=0.45
    )
    test_fraction: float = setting(
        0.1, "Share cut for testing, where the data has no such part.", minimum=0, maximum=0.45
    )


class TrainingSettings(Settings):
    """How it learns"""

    preset: str = setting("default", "Model size and recipe. Other flags override it.")
    example_budget: int = setting(
        100_000, "Without --epochs, show about this many examples, in 3 to 100 epochs.", minimum=1, free_in=EVERY_MODE
    )
    batch_size: int = setting(32, "Examples a step, over all devices.", minimum=1, free_in=("eval", "predict", "audit"))
    learning_rate: float = setting(0.005, "The rate's peak. It rises to this, then falls to zero.", minimum=0)
    warmup: float = setting(0.05, "Share of the run over which the rate rises.", minimum=0, maximum=1)
    weight_decay: float = setting(0.1, "Each step shrinks kernels by this times the learning rate.", minimum=0)
    grad_clip: float = setting(0.0, "The largest norm of a step's gradient; 0 for no limit.", minimum=0)
    augment_data: bool = setting(True, "Vary the training examples at random.")
    seed: int = setting(0, "Fixes all that is random.", minimum=0, maximum=2**31 - 1, free_in=("predict",))
