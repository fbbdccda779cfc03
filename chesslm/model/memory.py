"""How much memory a command takes on a GPU and on its host. Estimates, which need no torch."""

from chesslm.model.settings import Needs
from chesslm.model.sizes import Architecture

# A sequence is never split, so the smallest micro-batch is one of the usual longest.
_TEXT_TOKENS, _PROMPT_AND_RESPONSE_TOKENS = 1024, 3072
# CUDA's context, NCCL's buffers and cuBLAS's workspace, none of which torch counts.
DRIVER_BYTES = 3 << 29
# Python, torch and CUDA's libraries, in each process.
_PROCESS_BYTES = 3 << 30
# Shares of the spare memory. The rest is for temporaries, and for what fragmentation wastes.
# The KV cache outlives sampling, so where there is one a micro-batch must fit beside it.
_MICRO_SHARE, _MICRO_SHARE_BESIDE_CACHE = 0.7, 0.25
_CACHE_SHARE = 0.55
_MOST_MICRO_TOKENS = 131_072


def state_bytes(shape: Architecture, needs: Needs, ranks: int = 1, fsdp: bool = False) -> int:
    """What a device holds whatever the batch size."""
    if not needs.trains:  # two models, as an analysis may hold, and the sampler's bf16 weights
        return 10 * shape.params
    trained = 16 * shape.params  # fp32 weights, gradients and AdamW's two moments
    if fsdp and ranks > 1 and not needs.samples:
        # Validation and the final save run on a whole copy of the model.
        return trained // ranks + 4 * shape.params
    casts = 2 * shape.params  # the bf16 weights that the backward pass reads
    buckets = 4 * shape.params if ranks > 1 else 0  # DDP's copy of the gradients
    # Learning from samples adds a reference model, and the sampler's bf16 weights.
    return trained + casts + buckets + (6 * shape.params if needs.samples else 0)


def activation_bytes(shape: Architecture, itemsize: int = 2) -> int:
    """What a token of a micro-batch keeps for the backward pass, without `torch.compile`."""
    heads = (shape.heads + shape.kv_heads) * shape.head_size
    in_fp32 = 4 * shape.width + 2 * heads  # each norm's input and output
    in_dtype = 2 * shape.width + 3 * heads + 4 * shape.ffn
    return shape.layers * (4 * in_fp32 + itemsize * in_dtype)


def cache_bytes(shape: Architecture, itemsize: int = 2) -> int:
    """What a token takes in the KV cache."""
    return 2 * shape.layers * shape.kv_heads * shape.head_size * itemsize


def spare_bytes(
    shape: Architecture, needs: Needs, ranks: int, fsdp: bool, device_bytes: int
) -> int:
    return max(1 << 28, device_bytes - DRIVER_BYTES - state_bytes(shape, needs, ranks, fsdp))


def micro_tokens(shape: Architecture, needs: Needs, spare: int, itemsize: int = 2) -> int:
    share = _MICRO_SHARE_BESIDE_CACHE if needs.samples else _MICRO_SHARE
    fitting = int(share * spare) // activation_bytes(shape, itemsize)
    return max(_TEXT_TOKENS, min(_MOST_MICRO_TOKENS, fitting))


def cache_tokens(shape: Architecture, spare: int, itemsize: int = 2) -> int:
    return int(_CACHE_SHARE * spare) // cache_bytes(shape, itemsize)


def least_device_bytes(
    shape: Architecture, needs: Needs, ranks: int = 1, fsdp: bool = False
) -> int:
    """The least memory in which a command runs in bf16, at the smallest micro-batch."""
    token_bytes = activation_bytes(shape) + (cache_bytes(shape) if needs.samples else 0)
    work = token_bytes * (_PROMPT_AND_RESPONSE_TOKENS if needs.has_prompts else _TEXT_TOKENS)
    return DRIVER_BYTES + state_bytes(shape, needs, ranks, fsdp) + work


def host_bytes(shape: Architecture, ranks: int = 1) -> int:
    """The peak on one machine that runs `ranks` of the processes, without their data."""
    # Every rank builds or reads the weights. Only the first gathers a checkpoint, and its bytes.
    loading = 4 * shape.params * ranks
    saving = 2 * 12 * shape.params
    return ranks * _PROCESS_BYTES + max(loading, saving)
