# @package _global_
# The paper's own setting: models read a game's moves, and write a search tree.
out: out/histories
prompt: history
primary: balanced
margin: 0.02
sizes: [100k, 300k, 1m]
budgets: [5e5, 2e6, 8e6]
seeds: 3
per_size:
  300k: {seeds: 2}
  1m: {seeds: 1, budgets: [8e6]}
trunk_share: 0.85
proposer: {model: 300k, tokens: 8e5}
corpus: {mine_share: 0.6, val_share: 0.003}
puzzle_set:
  mined: 12000
  mate_shares: [0.8, 0.2, 0]
  max_history_tokens: 240
  val_share: 0.04
  test_share: 0.12
pretrain: {val_tokens: 6e4, eval_every: 100000}
traces: {format: tree}
sft: {tokens: 2e6}
rl: {steps: 120, eval_every: 60, eval_puzzles: 32, inspect_every: 60}
eval: {source: balanced, samples: 4, coverage_k: 16}
