# Show what RL changed, whether reflection corrects mistakes, and how skills combine.
defaults:
  - _runtime
  - _tracking
  - _self_

analysis: ???  # policy, board, traces, reflection, skills, or your own as module:function
init: ???  # the folder of the model to analyse, usually from rl
puzzles: ???  # a puzzles folder
out: ???
before: null  # the earlier model to compare with (not for skills); null: init before its RL
compare: []  # for reflection and skills: other models, fine-tuned in other ways
split: val  # val, test or train
source: null  # use only puzzles from one source, such as mined; null: pool all sources
limit: null  # use at most this many puzzles from each source; null: all
samples: 16  # rollouts for each puzzle; also the largest k of pass@k, and the largest vote
temperature: 1.0
max_new_tokens: null  # token limit of a response, with the opponent's replies; null: enough for the model's traces and these puzzles
traces: 16  # for policy: sampled traces to average over, at most samples; 0: use an empty trace
engine: stockfish  # for traces: a UCI engine that ranks moves, if it is installed; null: no ranks
engine_depth: 8  # the engine's search depth
combinations: []  # for skills: ones to score separately, as in [pin+sacrifice]; held-out ones always are
seed: 0
