# @package _global_
# Three sizes and four budgets on real games, in about two hours on two cores. Give it games=.
out: out/laptop
sizes: [100k, 300k, 1m]
budgets: [4e5, 8e5, 1.6e6, 3.2e6]
per_size:
  100k: {seeds: 3}
proposer: {model: 300k, tokens: 8e5}
pick_rates: {sft: [7e-4, 2e-3, 6e-3], rl: [1.3e-4, 4e-4, 1.2e-3], budget: 1.6e6, rl_steps: 60}
extra:
  control: {size: 300k, budget: 1.6e6, rl.shuffle_rewards: true}
  other_games: {size: 300k, budget: 1.6e6, corpus.max_elo: 1500}
  other_depth: {size: 300k, budget: 1.6e6, pretrain.layers: 6}
corpus: {mine_share: 0.4}
puzzle_set:
  mined: 12000
  mate_shares: [0.8, 0.2, 0]
  max_history_tokens: 220
  val_share: 0.06
  test_share: 0.07
pretrain: {batch_tokens: 1024, lr: 5e-3, warmup_tokens: 3e4, val_tokens: 8e4}
traces: {examples: 3000, first_moves: 2, lines: 1, plies: 1}
sft: {epochs: 1, batch_examples: 8, optimizer: muon}
rl: {steps: 90, prompts: 24, max_new_tokens: 48, eval_every: 30, eval_puzzles: 192, inspect_every: 30}
eval: {samples: 4}
