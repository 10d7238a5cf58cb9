"""Converts SmolLM2's published weights to GGUF. The llama.cpp converter is not packaged and requires PyTorch."""

import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  # registers the bfloat16 dtype with numpy
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from benchmarks.models import SMALL_MODEL


def convert_weights(path: Path) -> None:
    config, tokenizer, chat = (
        json.loads(Path(hf_hub_download(SMALL_MODEL, f"{name}.json")).read_text("utf-8"))
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(partial_path := path.with_suffix(".part"), "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    token_ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(token_ids, key=token_ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in load_file(hf_hub_download(SMALL_MODEL, "model.safetensors")).items():
        tensor = stored.astype(np.float32 if stored.ndim == 1 else np.float16)
        if count := heads.get(name.split(".")[-2]):  # llama.cpp's RoPE rotates adjacent pairs, not the halves of a head
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial_path.rename(path)
