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
