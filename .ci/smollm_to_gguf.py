"""Convert a SmolLM2 checkpoint to GGUF, because conda-forge's llama.cpp ships no converter.

Usage: smollm_to_gguf.py CHECKPOINT_FOLDER OUT.gguf
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from numpy.typing import NDArray


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_weights(writer: gguf.GGUFWriter, config: dict[str, Any], file: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in sorted(safetensors.deserialize(file.read_bytes())):
        weights = to_float32(name, stored)
        if name.endswith("q_proj.weight"):
            weights = interleave_halves(weights, config["num_attention_heads"])
        elif name.endswith("k_proj.weight"):
            weights = interleave_halves(weights, config["num_key_value_heads"])
        # Eight bits for speed on a CPU; llama.cpp wants the norms' vectors in full.
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        gguf_name = names.get_name(name, try_suffixes=[".weight"])
        if gguf_name is None:
            sys.exit(f"GGUF has no name for the tensor {name}.")
        writer.add_tensor(gguf_name, gguf.quantize(weights, kind), raw_dtype=kind)


def to_float32(name: str, stored: dict[str, Any]) -> NDArray[np.float32]:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    if stored["dtype"] != "BF16":
        sys.exit(f"The tensor {name} is {stored['dtype']}, and only BF16 is converted.")
    bits = np.frombuffer(stored["data"], dtype="<u2").astype(np.uint32) << 16
    return bits.view(np.float32).reshape(stored["shape"])


def interleave_halves(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """The checkpoint rotates a head's first half with its second; llama.cpp rotates neighbouring rows."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def convert(checkpoint: Path, out: Path) -> None:
    config = json.loads((checkpoint / "config.json").read_bytes())
    writer = gguf.GGUFWriter(out, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config, json.loads((checkpoint / "tokenizer.json").read_bytes()))
    add_weights(writer, config, checkpoint / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
