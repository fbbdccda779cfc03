import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).parents[1] / "scripts"


def run(name, *arguments):
    command = [sys.executable, SCRIPTS / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_killed_stages_end_as_if_left_alone():
    assert run("kill_check.py", "--kills", "4").count("1 kills in") == 4


def test_the_gpu_check_runs_without_a_gpu_and_says_so():
    printed = run("gpu_check.py")
    assert printed.count('"passed": true') == 3 and "NOT MEASURED" in printed
