import subprocess
import sys
from pathlib import Path

import pytest

from chesslm.store.user_code import UserCode

CODE = """
from math import sqrt as curve
PAY = {"solved": 1}
PAY["wrong"] = 0
try:
    def wage(stop): return curve(PAY[stop])
finally:
    pass
def pays(episode): return wage(episode.stop)
"""


@pytest.mark.parametrize(
    ("old", "new", "is_an_edit"),
    [
        ("sqrt", "log", True),
        (": 1}", ": 2}", True),
        ("] = 0", "] = 0.1", True),
        ("curve(PAY", "-curve(PAY", True),
        ("wage(episode", "2 * wage(episode", True),
        ("def pays", "# Why.\n\ndef  pays", False),
        (
            "def pays",
            "import chess\nK = float(3)\ndef more(e): return K * pays(e)\ndef pays",
            False,
        ),
    ],
)
def test_an_edit_is_what_could_change_the_function(old, new, is_an_edit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    digests = set()
    for code in (CODE, CODE.replace(old, new)):
        (tmp_path / "payroll.py").write_text(code)
        digests.add(UserCode("reward", "payroll:pays").digest())
    assert old in CODE and len(digests) == 1 + is_an_edit


WAGES = "RATE = 1\ndef wage(): return RATE\ndef unused(): return 5\n"


def write(sources):
    for name, code in sources.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(code)


@pytest.mark.parametrize(
    ("module", "start", "call"),
    [
        ("top", "from wages import wage", "wage()"),
        ("top", "from wages import wage as w", "w()"),
        ("top", "from wages import *", "wage()"),
        ("top", "import wages as w", "w.wage()"),
        ("top", "def late():\n    import wages\n    return wages", "late().wage()"),
        ("top", "import lab.wages", "lab.wages.wage()"),
        ("top", "from lab import salary", "salary()"),
        ("top", "from loose import wages", "wages.wage()"),
        ("top", "from circle import wages", "wages.wage()"),
        ("lab.top", "from . import wages", "wages.wage()"),
        ("lab.deep.top", "from ..wages import wage", "wage()"),
    ],
)
def test_imported_files_count_as_they_do_for_python(module, start, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(
        {
            f"{module.replace('.', '/')}.py": f"{start}\ndef pays(): return {call}\n",
            "lab/__init__.py": "from .wages import wage as salary",
            "circle.py": "import top, wages",
        }
    )
    script = (
        f"import os, sys, {module}; print({module}.pays(), *(m.__file__ for m in "
        "sys.modules.values() if (getattr(m, '__file__', '') or '').startswith(os.getcwd())))"
    )
    digests = {}
    for code in (WAGES, WAGES.replace("5", "6"), WAGES.replace("1", "2")):
        write(dict.fromkeys(["wages.py", "lab/wages.py", "loose/wages.py"], code))
        pay, *loaded = subprocess.check_output([sys.executable, "-BSc", script], text=True).split()
        own = UserCode("reward", f"{module}:pays")
        assert set(own.all_files()) == set(map(Path, loaded))
        digests.setdefault(pay, set()).add(own.digest())
    assert len(digests["1"]) == 1 and digests["1"] != digests["2"]


@pytest.mark.parametrize("folder", ["work", "site-packages"])
def test_libraries_are_not_the_users_code(folder, tmp_path, monkeypatch):
    (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / folder)
    top = "import beside, chess, chesslm.cli, time\nfrom . import wages"
    write({"lab/top.py": top, "lab/wages.py": WAGES})
    write(dict.fromkeys(["beside.py", "chess.py", "chesslm/cli.py", "time.py"], ""))
    names = {path.name for path in UserCode("reward", "lab.top:pays").all_files()}
    assert names == {"top.py", "wages.py"} | ({"beside.py"} if folder == "work" else set())
