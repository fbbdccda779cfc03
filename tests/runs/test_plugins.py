import pytest

from chesslm.runs import plugins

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
        digests.add(plugins.source_digest("reward", "payroll:pays"))
    assert old in CODE and len(digests) == 1 + is_an_edit
