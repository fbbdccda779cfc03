# @package _global_
# Six tiny runs, in about ten minutes on two cores.
out: out/quick
sizes: [100k, 300k]
budgets: [4e5, 1.2e6, 3e6]
proposer: {model: 100k, tokens: 5e5}
corpus: {games: 40000, mine_share: 0.4, val_share: 0.005}
puzzle_set:
  mined: 8000
  mate_shares: [0.85, 0.15, 0]
  max_history_tokens: 200
  val_share: 0.06
  test_share: 0.08
pretrain: {batch_tokens: 1024, lr: 5e-3, warmup_tokens: 3e4, val_tokens: 5e4}
traces: {examples: 3000, first_moves: 2, lines: 1, plies: 1}
sft: {epochs: 1, batch_examples: 8, optimizer: muon, lr: 2e-3}
rl: {steps: 80, prompts: 24, lr: 4e-4, max_new_tokens: 48, eval_every: 40, inspect_every: 20}
eval: {samples: 8}
