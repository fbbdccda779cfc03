# @package _global_
# The ladder's best model, fine-tuned on equal tokens of three trace formats.
defaults:
  - _ladder
  - _self_

out: out/ladder-reflection
reuse: out/ladder
reuse_through: pretrain
sizes: [1m]
budgets: [1.6e7]
trunk_share: 0.8
sweep:
  traces.format: [marked_answer, tree, reflection]
traces: {format: marked_answer}
sft: {tokens: 6e5}
rl: {steps: 60, eval_every: 60}
eval: {limit: 64, coverage_k: null}
analyses: {reflection: '*=reflection'}
analyze: {source: mined, samples: 4}
