# Pretrain a transformer on chess games or text.
# The model is a dense Qwen3: RoPE, SwiGLU and, from 32m to 1b, grouped-query attention (GQA).
# The default schedule is warmup-stable-decay (WSD). To share training between token budgets, train
# a "trunk" with schedule=constant, then branch from it with init= and schedule=cooldown.
# recipe=study selects the paper's recipe: AdamW, a cosine schedule, windows and large batches.
defaults:
  - _training
  - _runtime
  - _tracking
  - _self_

games: ???  # a games or text folder
out: ???
init: null  # a pretrain folder to continue from, such as a trunk
model: null  # 100k 300k 1m 2m, or 5m 10m 20m 32m 50m 100m 200m 410m 680m 1b 1.5b; null: init's, or 300k
layers: null  # replaces the size's number of layers; null: keep it, as for the next five keys
width: null  # of the residual stream
ffn: null  # hidden units of the SwiGLU feed-forward layer
heads: null  # query heads; a size without GQA keeps as many KV heads
kv_heads: null  # key and value heads; fewer than heads is grouped-query attention (GQA)
head_size: null  # dimensions of each head
tokens: 1e6  # total tokens to train on, including those that init has seen
target_loss: null  # end, cooldown included, within 0.01 of this val_loss; tokens is then the most to use
batch_tokens: 2048  # tokens in a step, on average
context: 1024  # the longest sequence, in tokens
packing: games  # games (attend within a game), aligned (join whole games) or windows (the paper's)
optimizer: muon  # muon or adamw
lr: 6e-3  # peak learning rate
lr_from: null  # a rates folder, whose pick replaces lr
weight_decay: 0.1
schedule: cooldown  # cooldown (WSD: ends in a linear decay to 0), constant (a trunk) or cosine (to lr/10)
warmup_tokens: null  # counted from the start of the trunk; null: 5% of tokens, or no warmup with init
cooldown_share: 0.5  # share of tokens spent on the decay; with init, the decay takes all new tokens
max_epochs: 1  # the most passes over the data to allow
val_tokens: 2e6  # score at most this many validation tokens
eval_every: null  # steps between logged validation losses; null: as often as costs 5% of the training
fsdp: false  # on several devices, shard the weights and optimizer state (FSDP2) to save memory
