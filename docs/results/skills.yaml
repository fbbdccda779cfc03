# @package _global_
# The ladder's best model, fine-tuned in the plain way and in three others.
defaults:
  - _ladder
  - _self_

out: out/ladder-skills
reuse: out/ladder
reuse_through: pretrain
sizes: [1m]
budgets: [1.6e7]
trunk_share: 0.8
extra:
  skill_mix: {size: 1m, budget: 1.6e7, traces.choose: skill_mix}
  exemplars: {size: 1m, budget: 1.6e7, traces.format: skill}
  held_out:
    size: 1m
    budget: 1.6e7
    traces.hold_out: &held [capture+king_attack, capture+mating_pattern]
    rl.hold_out: *held
traces: {format: marked_answer, examples: 2500}
sft: {epochs: 1}
rl: {steps: 60, eval_every: 60}
eval: {limit: 64, coverage_k: null}
analyses: {skills: '*-s?'}
analyze: {source: mined, samples: 4}
