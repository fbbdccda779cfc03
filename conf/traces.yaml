# Write worked solutions of the training puzzles, for SFT.
defaults:
  - _runtime
  - _tracking
  - _self_

puzzles: ???  # a puzzles or problems folder
out: ???
# answer (no thinking), tree (candidate lines), reflection (an attempt and its check), skill (a
# skill's name and an example), text (a math problem's own solution) or module:function
format: tree
init: null  # tree: the proposer; reflection: the model that errs; text: the tokenizer's folder
examples: null  # most puzzles to use; null: all
choose: random  # random, or skill_mix: a combination of skills at random, then a puzzle of it
hold_out: []  # combinations of skills whose puzzles are left out, as in [pin+sacrifice]
first_moves: 8  # tree: distinct candidate moves
lines: 8  # tree: mean lines sampled for each candidate
plies: 5  # tree: mean length of a line
wrong_share: 0.5  # reflection: the share of first attempts that are wrong
train_on_errors: false  # reflection: give wrong attempts a loss too, which teaches erring on purpose
seed: 0
