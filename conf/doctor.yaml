# Check this machine's fast paths, and time the training stages on it. Needs no data or network.
# Run it on a GPU before a long study, and give its folder to the study's dry run as doctor=.
defaults:
  - _runtime
  - _self_

out: out/doctor  # measured anew each time
# A part is STAGE/SIZE, to check and time pretrain, sft or rl, or `stages`, to run a tiny study.
parts: null  # null: [pretrain/50m,rl/50m,pretrain/200m,sft/50m,stages], or on a CPU the same at 300k
minutes: 30  # the time limit, with room to compile; a part that has others after it may use half of what is left

# The work is on random tokens: pretraining steps of 524,000 tokens, SFT steps of 170 traces of 700 tokens, and the
# paper's RL step of 256 × 8 rollouts of 700 tokens. Each part has its own process and its log in logs/.
# The exit status is 1 if a part fails or a fast path is off, but not for a missed target.
# result.json has passed, device, memory_bytes, flops_per_second by stage and size, and each of the parts' faults.
