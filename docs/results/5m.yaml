# @package _global_
# One run at 5m with the ladder's recipe, to test the prediction in 5m-prediction.json.
defaults:
  - _ladder
  - _self_

out: out/ladder-5m
reuse: out/ladder
reuse_through: games
sizes: [5m]
budgets: [6e6]
trunk_share: 0.8
rl: {eval_every: 60}
eval: {coverage_k: null}
