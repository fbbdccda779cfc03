# @package _global_
# The paper's sizes, data and method, for a cluster. It downloads 2022's games, the puzzles, and the
# games that those come from. Rates and batches follow each size. For the paper's own, add:
#   pretrain.parameterisation=standard pretrain.lr=1e-3 pretrain.batch_tokens=524288 pretrain.weight_decay=0.1
#   sft.lr=3e-4 sft.batch_examples=170 rl.lr=1e-5 rl.prompts=256 rl.warmup_steps=0
# The test set is 1% of the pool. For the paper's 1,480 puzzles, give test_puzzles= and primary=test_table.
# SFT takes a random sample of one pool of puzzles, and RL all of it. The paper has 42,000 spread over ratings,
# and 69,300 with prompts of up to 512 tokens. Its 11 budgets are in FLOPs; budgets in tokens can share a trunk.
out: out/paper
sizes: [5m, 10m, 20m, 32m, 50m, 100m, 200m, 410m, 680m, 1b]
budgets: [2e8, 8e8, 3e9, 1.2e10]
per_size:
  20m: {budgets: [2e8, 8e8, 3e9, 1.2e10, 5e10]}
  50m: {budgets: [2e8, 8e8, 3e9, 1.2e10, 5e10]}
  200m: {budgets: [2e8, 8e8, 3e9, 1.2e10, 5e10]}
proposer: {model: 200m, tokens: 1e10}
primary: lichess
corpus:
  source: lichess
  months: 2022-01..2022-12
  filter: study
  games_per_elo_bin: 3.2e7
  val_share: 0.0001
  mine_share: 0
puzzle_set:
  source: lichess
  filter: study
  fetch_missing: true
  keep: 156000
  rating_shares: [0.35, 0.35, 0.1, 0.1, 0.1]
  balance_themes: true
  mined: 0
  val_share: 0.01
  test_share: 0.01
pretrain: {optimizer: adamw, schedule: cosine, packing: windows}
traces: {examples: 42000}
sft: {epochs: 3, optimizer: adamw}
rl: {steps: 2000, kl_coef: 0.001, max_new_tokens: 2560, eval_every: 250}
