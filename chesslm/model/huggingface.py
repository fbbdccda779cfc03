"""The same model as transformers' Qwen3, for checks and benchmarks. Needs `transformers`."""

import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

from chesslm.model.transformer import Block, Transformer


def to_qwen3(model: Transformer) -> Qwen3ForCausalLM:
    shape = model.shape
    config = Qwen3Config(
        vocab_size=shape.vocab_size,
        hidden_size=shape.width,
        intermediate_size=shape.ffn,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        head_dim=shape.head_size,
        rms_norm_eps=shape.norm_eps,
        rope_parameters={"rope_type": "default", "rope_theta": shape.rope_base},
        tie_word_embeddings=True,
    )
    weights: dict[str, torch.Tensor] = {
        "embed_tokens": model.embedding.weight,
        "norm": model.final_norm.weight,
    }
    for layer, block in enumerate(model.blocks):
        assert isinstance(block, Block)
        query, key, value = block.qkv.weight.split([n * shape.head_size for n in block.head_counts])
        gate, up = block.gate_up.weight.chunk(2)
        parts = {
            "input_layernorm": block.attention_norm.weight,
            "self_attn.q_proj": query,
            "self_attn.k_proj": key,
            "self_attn.v_proj": value,
            "self_attn.q_norm": block.query_norm.weight,
            "self_attn.k_norm": block.key_norm.weight,
            "self_attn.o_proj": block.attention_out.weight,
            "post_attention_layernorm": block.ffn_norm.weight,
            "mlp.gate_proj": gate,
            "mlp.up_proj": up,
            "mlp.down_proj": block.down.weight,
        }
        weights |= {f"layers.{layer}.{name}": weight for name, weight in parts.items()}
    qwen3 = Qwen3ForCausalLM(config)
    qwen3.model.load_state_dict({f"{name}.weight": weight for name, weight in weights.items()})
    return qwen3
