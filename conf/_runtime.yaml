# Hardware. When you resume a run, you may change any of these except precision.
device: auto  # auto (a GPU if there is one), cpu or cuda
precision: auto  # auto (bf16 on a GPU that has it, else fp32), bf16 or fp32; weights stay fp32
compile: null  # use torch.compile; null: only on a GPU, from the size 5m on. On a CPU it needs a C++ compiler
kernels: true  # use the fast kernels for attention and decoding, on a GPU or CPU, if they pass the self-check
cuda_graphs: true  # with the decode kernel, replay decoding steps as CUDA graphs
threads: null  # CPU threads; null: torch's choice
micro_tokens: null  # tokens in a micro-batch (one forward and backward pass); null: sized for the device
cache_tokens: null  # tokens that the sampler's KV cache holds; null: sized for the device
