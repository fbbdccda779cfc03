# @package _global_
# Twelve tiny runs on generated games: the smallest study that can give a verdict.
out: out/demo
sizes: [100k, 300k]
budgets: [3e5, 9e5, 2.4e6]
trunk_share: 0.85
independent_seeds: true
per_size:
  100k: {seeds: 3}
primary: balanced
margin: 0.02
corpus: {games: 30000, mine_share: 0.5, val_share: 0.005}
puzzle_set:
  mined: 5000
  mate_shares: [1, 0, 0]
  max_answer_share: 0.008
  balanced_share: 0.7
  max_history_tokens: 200
  val_share: 0.1
  test_share: 0.16
pretrain: {batch_tokens: 1024, lr: 5e-3, warmup_tokens: 3e4, val_tokens: 3e4, eval_every: 100000}
traces: {format: marked_answer, examples: 2000}
sft: {epochs: 1, batch_examples: 8, optimizer: muon, lr: 2e-3, new_token_spread: 2}
rl:
  steps: 60
  prompts: 32
  lr: 6e-4
  full_lr_groups: 6
  max_new_tokens: 8
  eval_every: 30
  eval_puzzles: 32
  inspect_every: 30
eval: {samples: 4, source: balanced}
