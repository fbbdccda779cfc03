# @package _global_
# Four sizes that read positions from real games. Give it 100,000 games or more as games=.
out: out/ladder
prompt: position
sizes: [100k, 300k, 1m, 5m]
budgets: [5e5, 2e6, 8e6]
seeds: 3
per_size:
  1m: {seeds: 1}
  5m: {seeds: 1, budgets: [8e6]}
trunk_share: 0.85
corpus: {mine_share: 0.8, val_share: 0.003}
puzzle_set:
  mined: 36000
  mate_shares: [0.8, 0.2, 0]
  balanced_share: 0.5
  val_share: 0.03
  test_share: 0.06
pretrain: {val_tokens: 6e4, eval_every: 100000}
sft: {tokens: 4e6}
rl: {steps: 120, eval_every: 60, eval_puzzles: 32, inspect_every: 60}
eval: {samples: 4, coverage_k: 16}
