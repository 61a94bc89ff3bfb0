"""llama.cpp, where scripts/test installs it, and SmolLM2 in its format."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUILD = Path(__file__).parents[2] / "build"


@pytest.fixture(scope="session")
def llama_prefix():
    if not (BUILD / "llama" / "include" / "llama.h").exists():
        pytest.skip("needs llama.cpp in build/llama, which scripts/test gets with micromamba")
    return (BUILD / "llama").resolve()


def write_gguf(path):
    import gguf
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = (
        auto.from_pretrained(SMOLLM) for auto in (AutoModelForCausalLM, AutoTokenizer)
    )
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    ids, special = range(config.vocab_size), tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if i in special else kinds.NORMAL for i in ids])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach().float().numpy()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, not halves.
            halves = weight.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        stored = weight.astype(np.float16 if weight.ndim > 1 else np.float32)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="session")
def gguf_model(llama_prefix):
    path = BUILD / "smollm2.gguf"
    if not path.exists():
        write_gguf(partial := path.with_suffix(f".{os.getpid()}"))
        partial.replace(path)
    return path
