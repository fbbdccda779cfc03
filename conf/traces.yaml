# Write worked solutions of the training puzzles, for SFT.
defaults:
  - _runtime
  - _self_

puzzles: ???  # a puzzles folder
out: ???
init: null  # the proposer, a pretrain folder; format=answer needs none
format: tree  # tree (candidate lines, then the answer) or answer (the control)
examples: null  # most puzzles to use; null: all
first_moves: 8  # distinct candidate moves in a tree
lines: 8  # mean lines sampled for each candidate
plies: 5  # mean length of a line
seed: 0
