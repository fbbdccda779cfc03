# @package _global_
# The published ladder: the preset, with 8,000 Lichess puzzles and one run with ten times the SFT.
defaults:
  - ladder
  - _self_

primary: balanced
margin: 0.02
puzzle_set: {keep: 8000}
extra:
  long_sft: {size: 300k, budget: 8e6, sft.tokens: 4e7}
