"""Runs the tests on other backends, on other versions of the libraries, and on Python 3.13.

    python tests/matrix.py [ENVIRONMENT ...]

Each environment is kept in .venv/matrix/, and is made anew when its requirements change. pytest takes further options
from the variable PYTEST_ADDOPTS.
"""

import argparse
import configparser
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENTS_FOLDER = ROOT / ".venv/matrix"

CALLBACK_TESTS = ("tests/callbacks", "tests/checkpoint", "tests/core")
TASK_TESTS = ("tests/tasks", "tests/test_stored_runs.py")
# The tasks' tests that need no TensorFlow, and the few of those that CI has time for.
PORTABLE_TESTS = (
    "tests/tasks/test_backends.py",
    "tests/tasks/test_every_task.py",
    "tests/test_stored_runs.py",
    "tests/models/backbones",
    "tests/models/layers/test_forecaster.py",
    *(
        f"tests/models/test_{name}.py"
        for name in ("key_poses", "line_reader", "motion_generator", "video_pixel_network")
    ),
)
QUICK_PART = (
    "(test_backends and not (two_jax or (on_jax and not video) or (same_test_loss and (motion or video))))"
    " or (killed and float32 and cifar) or (wavefront and shape4) or levenshtein"
)
READER_AND_MODEL_TESTS = ("tests/data", "tests/models", "tests/configs")

CALLBACK_PACKAGES = ("keras", "filelock", "fsspec", "tqdm", "tensorboard", "pillow")
TEST_PACKAGES = ("pytest", "hypothesis")
NEWEST_JAX = ("jax", "scipy")  # Keras imports a part of JAX that needs SciPy, which JAX 0.12 does not bring
TORCH = "torch==2.13.0"
# aiobotocore and boto3 are a pair that agrees on botocore.
OLDEST_S3 = ("aiobotocore==2.26.0", "boto3==1.41.5", "moto[s3]", "flask", "flask-cors")
# From pip-freeze.txt of github.com/googlecolab/backend-info: what Colab has of the packages that Reprise needs.
COLAB = (
    "absl-py==2.0.0",
    "filelock==4.2.4",
    "fsspec==2025.12.0",
    "h5py==3.14.0",
    "keras==3.13.2",
    "matplotlib==3.10.0",
    "ml_dtypes==0.6.0",
    "natsort==8.4.0",
    "numpy==2.1.3",
    "pillow==11.3.0",
    "platformdirs==4.13.6",
    "protobuf==6.33.6",
    "requests==2.32.4",
    "scipy==1.16.3",
    "tensorboard==2.21.0",
    "tensorflow==2.21.0",
    "tensorflow-datasets==4.9.10",
    "tensorflow-metadata==1.21.0",
    "tqdm==4.67.3",
)


@dataclass(frozen=True)
class Environment:
    """Packages that are installed together, and the tests that run there on each of the backends."""

    packages: tuple[str, ...]
    backends: tuple[str, ...]
    tests: tuple[str, ...] = CALLBACK_TESTS
    needs_python_313: bool = False
    on_top_of: str | None = None  # an environment whose packages it sees, so that they are installed only once
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def has_tensorflow(self):
        return "tensorflow" in self.backends


def lower_bounds(section, key):
    """The requirements under one key of setup.cfg, by name, each pinned to its lower bound."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    bounds = (line.split(",")[0].split(">=") for line in setup[section][key].split())
    return {name: f"{name}=={version}" for name, version in bounds}


OLDEST = lower_bounds("options", "install_requires")
TASK_PACKAGES = (*(name for name in OLDEST if not name.startswith("tensorflow")), "bvhio")
ENVIRONMENTS = {
    "newest-callbacks": Environment(packages=(*CALLBACK_PACKAGES, *NEWEST_JAX, TORCH), backends=("jax", "torch")),
    "newest-tasks": Environment(
        packages=TASK_PACKAGES,
        backends=("jax", "torch"),
        tests=PORTABLE_TESTS + (("-k", QUICK_PART) if os.environ.get("REPRISE_QUICK") else ()),
        on_top_of="newest-callbacks",
        variables={"OMP_NUM_THREADS": "1"},
    ),
    "oldest-callbacks": Environment(
        packages=(*(OLDEST[name] for name in (*CALLBACK_PACKAGES, "numpy")), "jax==0.5.0", TORCH),
        backends=("jax", "torch"),
        # The tests have not been shown to be stable with this JAX's compilation cache.
        variables={"JAX_ENABLE_COMPILATION_CACHE": "false"},
    ),
    "oldest": Environment(
        packages=(*OLDEST.values(), *lower_bounds("options.extras_require", "s3").values(), *OLDEST_S3, "bvhio"),
        backends=("tensorflow",),
        tests=CALLBACK_TESTS + TASK_TESTS + READER_AND_MODEL_TESTS,
    ),
    "colab": Environment(
        packages=COLAB, backends=("tensorflow",), tests=CALLBACK_TESTS + TASK_TESTS, needs_python_313=True
    ),
    "python313": Environment(packages=(*CALLBACK_PACKAGES, *NEWEST_JAX), backends=("jax",), needs_python_313=True),
}


def find_python_313():
    """The one that PYTHON313 names, else one on PATH, else conda-forge's. None if there is no way to get one."""
    if named := os.environ.get("PYTHON313"):
        return named
    on_path = shutil.which("python3.13")
    # pyenv puts a command on PATH even for a version that is not selected, and that command fails.
    if on_path and subprocess.run([on_path, "--version"], capture_output=True).returncode == 0:
        return on_path
    prefix = ENVIRONMENTS_FOLDER / "conda-forge"
    python = prefix / "bin/python3.13"
    if not python.exists() and shutil.which("micromamba"):
        options = ["--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", *options, "python=3.13"], check=True)
    return python if python.exists() else None


def install(environment, folder, base_python):
    """Makes the environment unless it is up to date, and returns its Python."""
    if below := environment.on_top_of:
        install(ENVIRONMENTS[below], ENVIRONMENTS_FOLDER / below, base_python)
    python = folder / "bin/python"
    record = folder / "made_from.txt"
    made_from = "\n".join([str(base_python), str(ROOT), *environment.packages, (ROOT / "setup.cfg").read_text()])
    if record.exists() and record.read_text() == made_from:
        return python

    subprocess.run([base_python, "-m", "venv", "--clear", folder], check=True)
    if below:
        own, theirs = (next(one.glob("lib/*/site-packages")) for one in (folder, ENVIRONMENTS_FOLDER / below))
        (own / "below.pth").write_text(f"{theirs}\n")
    pip_install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    packages = [*environment.packages, *TEST_PACKAGES]
    if environment.has_tensorflow:
        # In one command, so that pip fails if Reprise would move one of the pinned packages.
        subprocess.run([*pip_install, *packages, "--editable", ROOT], check=True)
    else:
        subprocess.run([*pip_install, "--no-warn-conflicts", *packages], check=True)  # TensorFlow is left out
        subprocess.run([*pip_install, "--no-deps", "--editable", ROOT], check=True)
    record.write_text(made_from)
    return python


def describe(python):
    """As in "Python 3.11.7, jax 0.5.0, keras 3.10.0, numpy 1.26.0"."""
    frozen = subprocess.check_output([python, "-m", "pip", "freeze", "--exclude-editable"], text=True).splitlines()
    shown = [line for line in frozen if line.startswith(("jax==", "keras==", "numpy==", "tensorflow==", "torch=="))]
    python_version = subprocess.check_output([python, "--version"], text=True).strip()
    return ", ".join([python_version, *shown]).replace("==", " ")


def run_environment(name):
    """Returns the outcome of each backend's tests, as lines for the summary."""
    environment = ENVIRONMENTS[name]
    try:
        base_python = find_python_313() if environment.needs_python_313 else sys.executable
        if base_python is None:
            return [f"left out  {name}: it needs Python 3.13. Name one in PYTHON313, or install micromamba."]
        python = install(environment, ENVIRONMENTS_FOLDER / name, base_python)
    except (OSError, subprocess.CalledProcessError) as error:
        return [f"FAILED    {name} could not be installed: {error}"]

    versions = describe(python)

    def run_tests(backend):
        title = f"{name} on {backend} ({versions})"
        # pip has compiled nothing, so Python must be free to keep what it compiles.
        variables = os.environ | environment.variables | {"KERAS_BACKEND": backend, "PYTHONDONTWRITEBYTECODE": ""}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        tests = subprocess.run([python, "-m", "pytest", *environment.tests], cwd=ROOT, env=variables, **output)
        print(title, tests.stdout, sep="\n", flush=True)
        return f"passed    {title}" if tests.returncode == 0 else f"FAILED    {title}"

    print(f"Running {name}", flush=True)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(run_tests, environment.backends))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="ENVIRONMENT", help=f"{', '.join(ENVIRONMENTS)}; by default all")
    names = parser.parse_args().names or list(ENVIRONMENTS)
    for name in names:
        if name not in ENVIRONMENTS:
            parser.error(f"There is no environment {name}. Choose from {', '.join(ENVIRONMENTS)}.")
    outcomes = [outcome for name in names for outcome in run_environment(name)]
    print("", *outcomes, sep="\n")
    return int(any(outcome.startswith("FAILED") for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
