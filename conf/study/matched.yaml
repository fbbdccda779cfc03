# @package _global_
# Is loss enough? One size is pretrained to one loss in four ways, with three seeds each. Give it the
# games of `ladder`. About a third of Lichess games end in mate, so many_mates has three times that share.
defaults:
  - ladder
  - _self_

out: out/matched
sizes: [300k]
target_losses: [1.35]
budgets: [5e6]  # the most that a model may use; AdamW needs over 3e6
margin: 0.01
arms:
  natural: {pretrain.optimizer: muon}
  no_mates: {corpus.mate_share: 0}
  many_mates: {corpus.mate_share: 0.97}
  adamw: {pretrain.optimizer: adamw}
  random_reward: {rl.reward: random}
