# Write worked solutions (traces) of the training puzzles, as examples for SFT.
defaults:
  - _runtime
  - _tracking
  - _self_

puzzles: ???  # a puzzles or problems folder
out: ???
# format is tree (a search over candidate moves), board_notes (where the king can go),
# marked_answer (no reasoning), reflection (an attempt and its check), skill (a skill's name and an
# example), text (a math problem's own solution), or your own as module:function.
format: null  # null: tree for prompt=history, board_notes for prompt=position, and text for math
init: null  # the model to be tuned, or its corpus, for the prompt and tokens. It proposes lines (tree) or makes errors (reflection)
input: null  # read trees from JSON files in the paper's layout, instead of writing them; these get no images
examples: null  # use at most this many puzzles; null: all. With prompt=position, each is written in up to four images
choose: random  # random, or skill_mix (draw a combination of skills, then a puzzle that needs it)
hold_out: []  # leave out puzzles that need these combinations of skills, as in [pin+sacrifice]
# Where the next three are null, a tree has the paper's 8, 8 and 5 if init has 5M parameters or more,
# and otherwise 2, 1 and 1. In a study, its smallest size decides.
first_moves: null  # for tree: the number of distinct candidate moves
lines: null  # for tree: the mean number of lines sampled after each candidate
plies: null  # for tree: the mean length of a line; a ply is one move by one side
marks: true  # for tree: write x, + and # in the lines. The correct line is often the only one with a #
wrong_share: 0.5  # for reflection: the share of first attempts that are wrong
train_on_errors: false  # for reflection: put loss on wrong attempts too, which teaches the model to make them
seed: 0

# The folder has traces.parquet (id, prompt, response, is_supervised), and some traces as text in preview.txt.
