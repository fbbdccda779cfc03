# @package _global_
# Two runs at 5m with the ladder's recipe, to test the predictions recorded beside this file.
defaults:
  - _ladder
  - _self_

out: out/ladder-5m
sizes: [5m]
budgets: [6e6, 1.6e7]
trunk_share: 0.8
traces: {format: marked_answer}
sft: {epochs: 1}
rl: {eval_every: 60}
eval: {coverage_k: null}
