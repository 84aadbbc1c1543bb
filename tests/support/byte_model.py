"""A model's folder made from nothing: a tokenizer of bytes with a chat template that has tools, and no weights."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, PreTrainedTokenizerFast

from support.suites import ROOT

END = "<|im_end|>"


def write_byte_model(folder):
    """Returns the tokenizer. It merges `ok`, so that text can be sampled in ids that it does not encode to."""
    vocabulary = {text: number for number, text in enumerate([*sorted(pre_tokenizers.ByteLevel.alphabet()), "ok"])}
    inner = Tokenizer(models.BPE(vocabulary, [("o", "k")]))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens(["<|im_start|>", END, "<|pad|>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, eos_token=END, pad_token="<|pad|>")
    tokenizer.chat_template = (ROOT / ".ci" / "tools.jinja").read_text()
    tokenizer.save_pretrained(folder)
    LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=len(tokenizer),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=32768,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    ).save_pretrained(folder)
    return tokenizer
