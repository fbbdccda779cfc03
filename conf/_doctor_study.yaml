# The tiny study that `chesslm doctor` runs, to take a model through every stage.
sizes: [100k]
budgets: [16000]
proposer: {model: 100k, tokens: 3000}
corpus: {games: 700, mine_share: 0.5, val_share: 0.02}
puzzle_set: {mined: 60, mate_shares: [1, 0, 0], val_share: 0.2, test_share: 0.2}
pretrain: {batch_tokens: 1000, warmup_tokens: 1000, val_tokens: 1000}
sft: {epochs: 1}
rl: {steps: 2, prompts: 4, kl_coef: 0.01, eval_samples: 2}
eval: {samples: 2}
