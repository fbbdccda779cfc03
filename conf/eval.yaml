# Score a model on puzzles: pass@k with intervals, by source, rating bin and theme.
defaults:
  - _runtime
  - _tracking
  - _self_

init: ???  # a folder that holds a model
puzzles: ???  # a puzzles or problems folder
out: ???
split: val  # val, test or train. Tune on val; score test once the set-up is frozen
samples: 16  # rollouts for each puzzle
temperature: 1.0  # 0 is greedy
max_new_tokens: null  # longest response, replies included; null: as in the model's RL, or else 2560
limit: null  # most puzzles from each source; null: all
step: null  # of an rl folder: a kept checkpoint's step, or all; null: the final model
seed: 0
