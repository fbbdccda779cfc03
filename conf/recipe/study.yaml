# @package _global_
# The study's pretraining recipe. Its rate and batch are for its sizes, 5m and up.
optimizer: adamw
schedule: cosine
packing: windows
lr: 1e-3
batch_tokens: 524288
