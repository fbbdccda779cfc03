# @package _global_
# Four trace formats, on the ladder's three 300k models of 8M tokens. A ladder can be given as reuse=.
defaults:
  - ladder
  - _self_

out: out/traces
primary: balanced
margin: 0.02
sizes: [300k]
budgets: [8e6]
trunks_tuned_for: 2e6
puzzle_set: {keep: 8000}
proposer: {model: 300k, tokens: 2e6}
sweep:
  traces.format: [board_notes, marked_answer, tree, reflection]
rl: {eval_every: 30}
eval: {source: balanced, samples: 16}
