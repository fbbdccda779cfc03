# @package _global_
# Twelve tiny runs on generated games: the fewest for which a verdict is possible.
out: out/demo
sizes: [100k, 300k]
budgets: [3e5, 9e5, 2.4e6]
seeds: 2
trunk_share: 0.85
proposer: {model: 100k, tokens: 3e5}
corpus: {games: 30000, mine_share: 0.5, val_share: 0.005}
puzzle_set:
  mined: 5000
  mate_shares: [1, 0, 0]
  balanced_share: 0.7
  max_history_tokens: 200
  test_share: 0.16
pretrain: {val_tokens: 3e4, eval_every: 100000}
rl: {steps: 60, eval_every: 30, eval_puzzles: 32, inspect_every: 30}
eval: {samples: 4, coverage_k: 16}
