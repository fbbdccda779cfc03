# @package _global_
# Eighteen tiny runs on generated endgames. Real games need far more SFT: use `ladder` for them.
out: out/demo
prompt: position
sizes: [100k, 300k]
budgets: [1e5, 4e5, 1.6e6]
seeds: 3
trunk_share: 0.85
proposer: {model: 100k, tokens: 3e5}  # only if you ask for search trees
corpus: {games: 70000, mine_share: 0.3, val_share: 0.01}
puzzle_set:
  mined: 10000
  mate_shares: [1, 0, 0]
  balanced_share: 0.7
  val_share: 0.05
  test_share: 0.08
pretrain: {val_tokens: 3e4, eval_every: 100000}
traces: {examples: 3500}
sft: {epochs: 1}
rl: {steps: 60, eval_every: 30, eval_puzzles: 32, inspect_every: 30}
eval: {samples: 4, coverage_k: 16}
