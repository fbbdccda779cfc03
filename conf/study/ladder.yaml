# @package _global_
# Four sizes and up to 16M tokens of real games. Give it 29M tokens or more as games=.
defaults:
  - _ladder
  - _self_

out: out/ladder
sizes: [100k, 300k, 1m, 2m]
budgets: [2e6, 6e6, 1.6e7]
trunk_share: 0.8
per_size:
  300k: {seeds: 3, budgets: [2e6, 6e6]}
  2m: {budgets: [2e6]}
