# @package _global_
# The paper's math study, for a cluster: for each seed, one run at a constant learning rate (the
# trunk), and 14 branches from it, each annealed over 5B tokens.
# Download the data sets named below into data/. The model is a Qwen3 with OLMo-2's dimensions.
# The paper lists no branch points, tests on 500 problems, and has a dual clip, which one update never reaches.
# For its rates and batches, add:
#   pretrain.parameterisation=standard pretrain.lr=4e-4 pretrain.batch_tokens=2097152 pretrain.weight_decay=0.033
#   pretrain.warmup_tokens=2e9 sft.lr=1e-5 sft.batch_examples=512 sft.warmup_share=0.03
#   rl.lr=1e-6 rl.prompts=128 rl.warmup_steps=50
out: out/math_paper
task: math
primary: table
sizes: [1.5b]
budgets: [1.5e10, 2.5e10, 3.5e10, 4.5e10, 5.5e10, 6.5e10, 7.5e10, 8.5e10, 1.05e11, 1.25e11, 1.45e11, 1.65e11, 1.85e11, 2.05e11]
seeds: 3  # the paper has one, which is too few to tell an effect from that trunk's luck
cooldown:
  tokens: 5e9
  data: {input: [data/dolma3-anneal], tokens: 5.1e9}
text:
  input: [data/nemotron-cc-math-v1, data/dolma3]
  weights: [0.7, 0.3]
  tokens: 2.01e11
  tokenizer: allenai/OLMo-2-0425-1B
  vocab_size: 100278  # that tokenizer's size; the dry run needs it for its estimates
  context: 4096
  val_share: 0.0001
problems:
  input: [data/gsm8k-train, data/math-train, data/deepscaler]
  test: [data/gsm8k-test, data/math500]
  worked: [data/numinamath-cot]
  val_share: 0.02
  test_share: 0.02
pretrain: {optimizer: adamw, packing: windows, context: 4096}
traces: {format: text, examples: 859490}
sft: {epochs: 1, context: 4096, optimizer: adamw}
rl: {steps: 3000, max_new_tokens: 3584, eval_every: 250}
eval: {temperature: 0.7}
