"""Math problems as a task: one turn, judged by its final answer."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from chesslm.data.vocabulary import Vocabulary
from chesslm.domains.math.answers import final_answer, is_same
from chesslm.domains.math.problems import MathProblem, load_problems
from chesslm.domains.math.tokenizer import Tokenizer
from chesslm.store.contract import read_result
from chesslm.tasks.protocol import Outcome, Response, Task
from chesslm.tasks.settings import TracesSettings
from chesslm.utils.errors import UserError


class MathTask(Task):
    def __init__(self, vocabulary: Vocabulary | None = None, held_out: Sequence[str] = ()) -> None:
        super().__init__(vocabulary, held_out)
        if vocabulary is None:
            raise UserError("A math task needs a tokenizer: give init=, a text or model folder.")
        self.tokenizer = Tokenizer(vocabulary)
        self.vocab_size, self.pause_tokens = self.tokenizer.size, self.tokenizer.ends
        self.commonest_answer = ""

    def load(self, folder: Path, split: str) -> list[MathProblem]:
        self.commonest_answer = read_result(folder, "problems")["commonest_answer"]
        problems = load_problems(folder, split)
        if split == "sft" and not problems:
            return [problem for problem in load_problems(folder, "train") if problem.solution]
        return problems

    def prompt(self, problem: MathProblem) -> list[int]:
        return self.tokenizer.prompt(problem.question)

    def judge(self, problem: MathProblem, response: Sequence[int]) -> Outcome:
        if response[-1] not in self.tokenizer.ends:
            return Outcome("truncated", 0.0)
        answer = final_answer(self.tokenizer.decode_all([response])[0])
        if answer is None:
            return Outcome("malformed", 0.0)
        return Outcome("solved", 1.0) if is_same(answer, problem.answer) else Outcome("wrong", 0.0)

    def demonstrate(
        self, problems: list[MathProblem], settings: TracesSettings
    ) -> Iterable[Response]:
        return (self.read_trace(problem, problem.solution) for problem in problems)

    def read_trace(self, problem: MathProblem, text: str) -> Response:
        return [([*self.tokenizer.encode_all([text])[0], self.tokenizer.eos], True)]

    def reference(self, problem: MathProblem) -> Sequence[int] | None:
        return self.read_trace(problem, problem.solution)[0][0] if problem.solution else None

    def labels(self, problem: MathProblem) -> dict[str, Sequence[str]]:
        level = [problem.level] if problem.level else []
        return {"source": [problem.source], "level": level, "theme": sorted(self.skills(problem))}

    def skills(self, problem: MathProblem) -> frozenset[str]:
        return frozenset(filter(None, problem.skills.split(",")))

    def baselines(self, problem: MathProblem) -> dict[str, float]:
        return {"commonest_answer": float(problem.answer == self.commonest_answer)}

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode_all([ids], skip_special=False)[0]
