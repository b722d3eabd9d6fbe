"""What a start imports. Each package here costs every command a tenth of a second or more."""

import subprocess
import sys

import pytest

PROGRAM = """
import gc, sys
from reprise.runner.startup import load_backend
load_backend("tensorflow", owns_process=True)
from reprise.configs import CONFIGS
from reprise.runner import training
from reprise.tasks.task import task_of
for config in CONFIGS.values():
    task_of(config())
slow = "IPython av boto3 matplotlib pyarrow scipy.linalg scipy.ndimage tensorflow_datasets tf2onnx".split()
print([name for name in slow if name in sys.modules], gc.isenabled())
import matplotlib
"""


@pytest.mark.process
def test_a_command_starts_without_the_slow_packages_and_can_have_them_later():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (ended.stdout, ended.returncode) == ("[] True\n", 0), ended.stderr
