"""Permissions do not stop root, so these make a folder unwritable by putting a file in its way."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from chesslm.utils import caches

PROGRAM = """
import json, os
from chesslm.utils.jit import compiled

@compiled
def answer():
    return 42

print(json.dumps([answer(), dict(os.environ)]))
"""


def test_code_is_compiled_and_cached_with_a_read_only_package_and_home(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (blocked := tmp_path / "__pycache__").touch()
    (temporary := tmp_path / "tmp").mkdir()
    environment = {"HOME": blocked / "home", "TMPDIR": temporary, "WANDB_DATA_DIR": "/chosen"}
    command = [sys.executable, tmp_path / "program.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    answer, variables = json.loads(done.stdout)
    assert answer == 42 and list(temporary.rglob("*answer*.nbc"))
    assert variables["WANDB_DATA_DIR"] == "/chosen"
    for name in ("MPLCONFIGDIR", "TRITON_CACHE_DIR", "WANDB_CACHE_DIR"):
        assert Path(variables[name]).is_relative_to(temporary)


def test_an_edit_to_a_callee_in_another_package_is_compiled_in(tmp_path):
    (tmp_path / "rules").mkdir()
    program = "from rules.callee import callee\n" + PROGRAM.replace("42", "callee()")
    (tmp_path / "program.py").write_text(program)
    for value in (1, 22):
        callee = f"@compiled\ndef callee():\n    return {value}\n"
        (tmp_path / "rules/callee.py").write_text(
            f"from chesslm.utils.jit import compiled\n{callee}"
        )
        printed = subprocess.check_output([sys.executable, tmp_path / "program.py"])
        assert json.loads(printed)[0] == value


def test_a_cache_that_others_could_write_in_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    usual = caches.temporary_cache()
    assert caches.temporary_cache() == usual
    usual.chmod(0o777)
    other = caches.temporary_cache()
    assert other != usual and os.access(other, os.W_OK)
