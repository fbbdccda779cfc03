# Pretrain a transformer on chess games or text.
# The model is a dense Qwen3: RoPE, SwiGLU and, from 32m to 1b, grouped-query attention (GQA).
# The default schedule is warmup-stable-decay (WSD). To share training between token budgets, train
# a "trunk" with schedule=constant, then branch from it with init= and schedule=cooldown.
# Where lr, batch_tokens, warmup_tokens or weight_decay is null, it follows from the model's shape and
# the tokens, or is init's. result.json has the values under `recipe`; docs/training.md has the rule.
# recipe=study selects the paper's recipe: AdamW, a cosine schedule, windows and large batches.
defaults:
  - _training
  - _runtime
  - _tracking
  - _self_

games: ???  # a games or text folder
out: ???
init: null  # a pretrain folder to continue from, such as a trunk; it keeps that one's recipe and order of data, whatever seed is
model: null  # 100k 300k 1m 2m, or 5m 10m 20m 32m 50m 100m 200m 410m 680m 1b 1.5b; null: init's, or 300k
layers: null  # replaces the size's number of layers; null: keep it, as for the next five keys
width: null  # of the residual stream
ffn: null  # hidden units of the SwiGLU feed-forward layer
heads: null  # query heads; a size without GQA keeps as many KV heads
kv_heads: null  # key and value heads; fewer than heads is grouped-query attention (GQA)
head_size: null  # dimensions of each head
parameterisation: null  # mup (first weights and each group's rate follow the width) or standard; null: init's, or mup
tokens: 1e6  # total tokens to train on, including those that init has seen
target_loss: null  # end, cooldown included, within 0.01 of this val_loss; tokens is then the most to use
tuned_for: null  # the budget to choose the null keys for, as for a trunk with several; null: tokens
batch_tokens: null  # tokens in a step, on average
context: 1024  # the longest sequence, in tokens
packing: games  # games (attend within a game), aligned (join whole games) or windows (the paper's)
optimizer: muon  # muon or adamw
lr: null  # peak learning rate of the blocks' matrices; the other weights' rates are in proportion
lr_from: null  # a rates folder, whose pick replaces lr
weight_decay: null
schedule: cooldown  # cooldown (WSD: ends in a linear decay to 0), constant (a trunk) or cosine (to lr/10)
warmup_tokens: null  # counted from the start of the trunk
cooldown_share: 0.5  # share of tokens spent on the decay; with init, the decay takes all new tokens
max_epochs: 1  # the most passes over the data to allow
val_tokens: 2e6  # score at most this many validation tokens
eval_every: null  # steps between logged validation losses; null: as often as costs 5% of the training
fsdp: false  # on several devices, shard the weights and optimizer state (FSDP2) to save memory

# result.json:
#   val_loss             nats per token, with each game scored whole and alone, in fp32
#   val_loss_per_move, val_loss_per_byte    the same total, for each move, or each byte of text
#   val_loss_windowed    the paper's measure, on joined games cut into windows; only for prompt=history
#   val_set              a hash of the games scored. Losses are comparable only if it is the same
#   tokens, epochs, flops    flops is 6NT, for N parameters and T tokens, with those of init
#   trials, search_flops     with target_loss: each budget tried, and all the work
#   trouble              diverged: the loss is within 2% of a uniform guess, or after 100 steps no better than the
#                        tokens' frequencies, or ends 0.5 nats above its lowest.
#                        missed_target: tokens, or 20 trials, did not reach target_loss; the nearest model is kept
# A trunk also keeps optimizer.pt, from which its branches start.
