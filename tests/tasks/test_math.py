import pytest

from chesslm.data.math.problems import MathProblem
from chesslm.data.vocabulary import train_vocabulary
from chesslm.tasks.episodes import task_of

PROBLEM = MathProblem("p", "table", "What is 3 * 4?", "3 * 4 = 12\n#### 12", "12", "", "")


@pytest.mark.parametrize(
    ("text", "is_ended", "stop"),
    [
        (PROBLEM.solution, True, "solved"),
        (PROBLEM.solution, False, "truncated"),  # it might have gone on to 120
        ("#### 120", True, "wrong"),
        ("Who knows?", True, "malformed"),
    ],
)
def test_verdicts(text, is_ended, stop):
    task = task_of({"style": "text", "vocabulary": train_vocabulary([text], 260)})
    [(tokens, _)] = task.read_trace(PROBLEM, text)
    assert task.judge(PROBLEM, tokens if is_ended else tokens[:-1]).stop == stop
