# Score a model on puzzles: pass@k with intervals and baselines, overall and by source, rating and theme.
defaults:
  - _runtime
  - _tracking
  - _self_

init: ???  # the folder of the model to score; [a,b] is init=a compare=b
compare: []  # other models, each set against init on the same puzzles
puzzles: ???  # a puzzles or problems folder
out: ???
split: val  # val, test or train. Tune on val, and score test only once the set-up is final
samples: 16  # rollouts for each puzzle
temperature: 1.0  # 0 is greedy decoding
max_new_tokens: null  # token limit of a response, with the opponent's replies; null: enough for the model's traces and these puzzles
source: null  # score only the puzzles of this source, such as mined; null: all
limit: null  # use at most this many puzzles from each source; null: all
step: null  # for an rl folder: the step of a kept checkpoint, or all; null: the final model
coverage_k: 64  # with step=all: the model before RL also gets pass@k at this k; null: it does not
coverage_limit: null  # for that, sample further on at most this many unsolved puzzles from each source; null: all
seed: 0

# result.json has these overall and, but for the last three, under by_source. by_rating_bin and by_theme have only
# pass@k. The bins B0 to B5 are cut after 800, 1200, 1600, 2000 and 2400. scores.jsonl has a line for each puzzle.
#   pass@k, pass@k_ci    the unbiased estimate, and a 95% Wilson interval that allows for puzzles from one game
#   random_legal_move, random_check    the exact chance of solving by random legal moves, or random checks
#   safe_check           the same for random checks that cannot be captured; where there are none, any check
#   fixed_answer         the accuracy of the one answer that does best in training, named in fixed_answers.
#                        In chess, that is a piece and a target square for each side
#   rare_accuracy        pass@1 on the rare_puzzles, whose answers are right for under 1% of the training puzzles,
#                        not counting their images
#   accuracy_among_legal    with illegal, malformed and truncated answers left out
#   legal_move_accuracy  by playing the model's likeliest legal move, after its first finished trace.
#                        It uses the rules, so it is not comparable with pass@1
#   trace_truth          the share of a built-in trace's statements that the rules confirm
#   coverage             pass@k at coverage_k before RL, in curve[0]. A coverage_limit adds noise, but no bias
#   solution_logprob     the mean log-probability of solving, over every spelling that earns the reward. Compare it
#                        only within one trace format, at equal samples. solution_logprob_cases counts the ways:
#                          exact      no trace, and up to three moves
#                          estimate   longer, or averaged over sampled traces, which makes its log too low
#                          floor      no trace was finished, so the chance of writing it with random tokens
#                          reference  for math, the problem's own worked solution
#   compared             each other model's pass@k by source, and its lead, paired by puzzle
#   without_history      the puzzles left out because the model needs their games
#   may_be_contaminated  false only if pretraining had exclude= of these puzzles, and tuning used no other set
# With step=all, `curve` has every checkpoint, and the top level the last. Only the first and last get
# legal_move_accuracy and solution_logprob.
