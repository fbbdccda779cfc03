import tempfile

import pytest

import chesslm
from chesslm.store import code_history

CODE = '''"""A module."""

def show(x, width=None):
    """A function."""
    if x:
        print("")
    return f"{x['a']:>{width}} and {x!r:{width}}", {**x, "b": 1}
'''


@pytest.fixture
def version_of(tmp_path, monkeypatch):
    """As a new process would find it, in a package that holds only this code."""
    (tmp_path / "package").mkdir()
    monkeypatch.setattr(code_history, "__file__", str(tmp_path / "package/store/code_history.py"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def version(code):
        (tmp_path / "package/__init__.py").write_text(code)
        return code_history.code_version.__wrapped__()

    return version


@pytest.mark.parametrize(
    ("old", "new", "is_an_edit"),
    [
        ("if x:", "if x:  # why", False),
        ("A module.", "Other words.", False),
        ('    """A function."""\n', "", False),
        ('"b": 1}', "\n        'b': (1),\n    }", False),
        ('"b": 1', '"b": 1.0', True),
        (" and ", " or ", True),
        ("x!r", "x", True),
        ('print("")', "print()", True),
        ("=None", "", True),
        ("    return", "        return", True),
    ],
)
def test_only_an_edit_to_what_runs_changes_the_version(version_of, old, new, is_an_edit):
    assert old in CODE
    assert (version_of(CODE) != version_of(CODE.replace(old, new))) == is_an_edit


def test_every_python_gives_the_same_version(version_of):
    assert version_of(CODE) == f"{chesslm.__version__}+a748b009602a"  # on 3.11, 3.12 and 3.13


def test_unchanged_files_are_parsed_once(version_of, monkeypatch):
    first = version_of(CODE)
    monkeypatch.delattr(code_history, "syntax_digest")
    assert version_of(CODE) == first
