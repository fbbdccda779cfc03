# Hardware. All but precision may change when a run resumes.
device: auto  # auto (a GPU if there is one), cpu or cuda
precision: auto  # auto (bf16 on a GPU that has it, else fp32), bf16 or fp32; weights stay fp32
compile: null  # torch.compile; null: on a GPU only. On a CPU it needs a C++ compiler
cuda_graphs: true  # replay decoding steps as CUDA graphs, on a GPU
threads: null  # CPU threads; null: torch's choice
micro_tokens: null  # tokens in one forward and backward pass; null: to suit the device
cache_tokens: null  # tokens in the sampler's cache; null: to suit the device
