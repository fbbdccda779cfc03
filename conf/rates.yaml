# Pick the learning rate whose run does best on validation puzzles.
defaults:
  - _runtime
  - _tracking
  - _self_

trials: ???  # a [list] of sft or rl folders that differ only in lr
puzzles: ???  # a puzzles or problems folder
out: ???  # give it to sft or rl as lr_from=
samples: 8  # rollouts for each puzzle
max_new_tokens: null  # longest response, replies included; null: as in the trials' RL, or else 2560
limit: 2000  # most puzzles from each source; null: all
