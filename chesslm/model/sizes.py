"""Model shapes, and the one place that counts parameters and FLOPs. Needs no torch."""

from dataclasses import dataclass

TRAINING_FLOPS = 6  # for each parameter and token: 2 forward, and 4 backward
BASE_WIDTH = 96  # at which μP starts a model as the standard parameterisation does


@dataclass(frozen=True)
class Architecture:
    layers: int
    width: int
    ffn: int
    heads: int
    kv_heads: int  # fewer than `heads` is grouped-query attention (GQA)
    head_size: int = 128
    vocab_size: int = 81  # the paper's; a model takes that of its pretraining data
    rope_base: float = 1e6
    norm_eps: float = 1e-6
    has_qk_norm: bool = True  # Qwen3 has it, and Llama does not
    is_tied: bool = True  # whether the embedding is also the output layer
    # An imported model's stretched RoPE, such as YaRN: its frequencies and its gain on them.
    rope_frequencies: tuple[float, ...] = ()
    rope_gain: float = 1.0
    base_width: int | None = (
        None  # for a model in μP, whose first weights and rates follow its width
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "rope_frequencies", tuple(self.rope_frequencies))  # JSON has lists

    @property
    def widening(self) -> float:
        """What μP scales by: 1 for a model that is not in μP."""
        return self.width / (self.base_width or self.width)

    @property
    def params(self) -> int:
        attention = 2 * self.width * self.head_size * (self.heads + self.kv_heads)
        norms = 2 * self.width + 2 * self.head_size * self.has_qk_norm
        block = attention + 3 * self.width * self.ffn + norms
        embeddings = self.vocab_size * self.width * (1 if self.is_tied else 2)
        return self.layers * block + embeddings + self.width


SIZES = {
    # Laptop sizes: heads of 128 would be wider than the model.
    "100k": Architecture(2, 64, 192, 2, 2, head_size=32),
    "300k": Architecture(3, 96, 224, 3, 3, head_size=32),
    "1m": Architecture(5, 128, 352, 4, 4, head_size=32),
    "2m": Architecture(6, 160, 480, 5, 5, head_size=32),
    # The paper's sizes.
    "5m": Architecture(6, 256, 768, 2, 2),
    "10m": Architecture(6, 384, 1024, 4, 4),
    "20m": Architecture(6, 512, 1536, 4, 4),
    "32m": Architecture(8, 512, 1536, 8, 4),
    "50m": Architecture(12, 512, 1536, 8, 4),
    "100m": Architecture(12, 768, 2304, 12, 4),
    "200m": Architecture(24, 768, 2304, 12, 4),
    "410m": Architecture(28, 1024, 3072, 16, 4),
    "680m": Architecture(30, 1280, 3840, 20, 4),
    "1b": Architecture(32, 1536, 4608, 24, 4),
    # The dimensions of the paper's math model, OLMo-2: 1.48B with a vocabulary of 100,278.
    "1.5b": Architecture(16, 2048, 8192, 16, 16, rope_base=5e5, is_tied=False),
}
DEFAULT_SIZE = "300k"


def is_laptop_size(params: float) -> bool:
    """Below the paper's smallest model."""
    return params < SIZES["5m"].params


def forward_flops(params: int, tokens: int) -> int:
    return 2 * params * tokens


def training_flops(params: int, tokens: int) -> int:
    return TRAINING_FLOPS * params * tokens


def nominal_rl_flops(params: int, tokens: int, has_reference: bool, updates: int = 1) -> int:
    """The paper's count: every rollout pays for its own prompt, and none is skipped."""
    forward_passes = 2 if has_reference else 1
    return forward_passes * forward_flops(params, tokens) + updates * training_flops(params, tokens)


def utilisation_flops(architecture: Architecture, tokens: int, context: int) -> int:
    """Training FLOPs with causal attention's share: for hardware utilisation, not for laws."""
    attention = architecture.layers * architecture.heads * architecture.head_size * context
    return training_flops(architecture.params + attention, tokens)
