# @package _global_
# Three sizes and four budgets on real games, in a few hours on two cores. Give it games=.
out: out/laptop
sizes: [100k, 300k, 1m]
budgets: [5e5, 1e6, 2e6, 4e6]
per_size:
  100k: {seeds: 3}
proposer: {model: 300k, tokens: 1.5e6}
pick_rates: {sft: [7e-4, 2e-3, 6e-3], rl: [1.3e-4, 4e-4, 1.2e-3], budget: 2e6, rl_steps: 120}
extra:
  control: {size: 300k, budget: 2e6, rl.shuffle_rewards: true}
  other_games: {size: 300k, budget: 2e6, corpus.max_elo: 1500}
  other_depth: {size: 300k, budget: 2e6, pretrain.layers: 6}
corpus: {mine_share: 0.4}
puzzle_set:
  mined: 14000
  mate_shares: [0.7, 0.3, 0]
  max_history_tokens: 260
  val_share: 0.08
  test_share: 0.1
pretrain: {batch_tokens: 1024, lr: 5e-3, warmup_tokens: 3e4, val_tokens: 2e5}
traces: {examples: 4000, first_moves: 2, lines: 1, plies: 1}
sft: {epochs: 1, batch_examples: 8, optimizer: muon}
rl: {steps: 120, prompts: 24, max_new_tokens: 64, eval_every: 40, eval_puzzles: 256}
eval: {samples: 8}
