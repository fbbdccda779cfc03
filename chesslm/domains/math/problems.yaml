# Check math problems that have a known answer, and split them into train, val and test.

out: ???  # the folder to write

# Tables in GSM8K's layout (question, answer) or MATH's (problem, solution, optionally answer).
# Each is a file, folder or glob, in JSON Lines, Parquet or CSV.
input: []  # tables to split into train, val and test
test: []  # tables used only for testing, and scored separately as test_table, test_table_2, ...
worked: []  # tables of solutions used only for SFT; []: SFT uses those of the training problems

source: null  # arithmetic: generate synthetic word problems instead of reading input
problems: 10000  # how many to generate, over all splits
step_shares: [0, 0.4, 0.35, 0.25]  # the shares of generated problems that take 1, 2, 3 ... steps

val_share: 0.05
test_share: 0.05
ngram: 13  # text that shares this many consecutive words with a val or test question is dropped
seed: 0  # for generated problems; a table's split depends only on its questions

# The answer is in `answer` (for GSM8K, after ####), or else in the solution's last \boxed{}. level, and type or
# subject, are read too. Duplicates, and problems with no answer, are counted under `skipped`.
# A generated problem's split depends only on its chain of numbers, but single steps appear in every split.
#
# How a response is judged:
#   1. Without the end-of-text token, it is truncated.
#   2. Its answer is the last one that is boxed or follows ####, or else its last number or formula.
#      With none, it is malformed.
#   3. Plain numbers are compared exactly, and the rest by math-verify, with two seconds for each step.
#      A slower answer is wrong, and one that cannot be parsed must match as text. Units and % are ignored.
#
# The folder has train, val, test and sft.parquet: id, source, question, solution, answer, level, skills.
