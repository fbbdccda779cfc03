# @package _global_
# Six tiny runs, in about ten minutes on two cores.
out: out/quick
pretrain:
  warmup_tokens: 5e4
