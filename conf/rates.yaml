# Pick the best learning rate from several trial runs, by their validation accuracy or loss.
defaults:
  - _runtime
  - _tracking
  - _self_

trials: ???  # a [list] of pretrain, sft or rl folders that differ only in lr
puzzles: null  # a puzzles or problems folder; pretraining trials need none
out: ???  # the folder to write; give it to pretrain, sft or rl as lr_from=
widen: 2  # while the best is the lowest or highest, try up to this many more rates beyond it
samples: 8  # rollouts for each puzzle
max_new_tokens: null  # token limit of a response, with the opponent's replies; null: enough for the model's traces and these puzzles
limit: 2000  # use at most this many puzzles from each source; null: all
