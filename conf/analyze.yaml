# Show what RL changed, whether reflection corrects mistakes, and how skills combine.
defaults:
  - _runtime
  - _tracking
  - _self_

analysis: ???  # policy, traces, reflection, skills or module:function
init: ???  # a folder that holds a model
puzzles: ???  # a puzzles folder
out: ???
before: null  # all but skills: the earlier model; null: where init's RL began
compare: []  # reflection, skills: models that were tuned another way
split: val  # val, test or train
source: null  # only puzzles from mined, lichess or test_table; null: all, pooled
limit: null  # most puzzles from each source; null: all
samples: 16  # rollouts for each puzzle: the largest k of pass@k, and the most votes
temperature: 1.0
max_new_tokens: null  # longest response, replies included; null: as in the model's RL, or else 2560
traces: 16  # policy: the sampled traces to average over, at most samples; 0: an empty trace
engine: stockfish  # traces: a UCI engine that ranks moves, if it is installed; null: none
engine_depth: 8
combinations: []  # skills: to score apart, as in [pin+sacrifice]; held-out ones always are
seed: 0
