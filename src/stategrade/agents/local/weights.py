"""Load and save a Hugging Face model."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from trl.chat_template_utils import add_response_schema

from stategrade.agents.local.chat import ChatFormat
from stategrade.agents.local.tree import supports_tree
from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import draft_beside, report_write_errors

_DEFAULT_CONTEXT = 32_768


@dataclass(frozen=True)
class LocalModel:
    model: Any
    tokenizer: Any
    chat: ChatFormat
    context: int
    shares: bool  # whether it accepts a `TokenTree`


def has_bfloat16() -> bool:
    return bool(torch.cuda.is_available() and torch.cuda.is_bf16_supported())


def load_model(name: str, *, for_full_tuning: bool = False) -> LocalModel:
    """Load a model from a folder or the Hub, on the GPU if there is one. Code that comes with it is never run."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # An update at a rate of 1e-6 is lost in a 16-bit weight.
    dtype = torch.bfloat16 if has_bfloat16() and not for_full_tuning else torch.float32
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, trust_remote_code=False)
    except Exception as error:  # the Hub, the tokenizers and the weights' readers each have errors of their own
        cause = str(error).strip().partition("\n")[0]
        raise BadInput(f"{name}: cannot be loaded as a Hugging Face language model: {cause}") from None
    with report_out_of_memory():
        model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
    if not getattr(tokenizer, "response_template", None):
        with suppress(ValueError):  # TRL can parse the calls of many templates, but not all
            add_response_schema(tokenizer)
    stops = model.generation_config.eos_token_id
    chat = ChatFormat(tokenizer, [stops] if isinstance(stops, int) else stops or ())
    context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or _DEFAULT_CONTEXT
    return LocalModel(model, tokenizer, chat, context, supports_tree(model))


def save_model(model: Any, tokenizer: Any, folder: Path) -> None:
    """Save the model with any adapter merged in. The folder appears complete or not at all."""
    whole = model.merge_and_unload() if hasattr(model, "merge_and_unload") else model
    whole.config.use_cache = True  # a trainer turns it off
    with report_write_errors(folder), draft_beside(folder) as draft:
        whole.save_pretrained(draft)
        tokenizer.save_pretrained(draft)
        draft.rename(folder)


@contextmanager
def report_out_of_memory() -> Iterator[None]:
    """Turn the GPU's out-of-memory error into `BadInput` with a remedy."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise BadInput(
            "the GPU ran out of memory; try a lower -j or agent.max_tokens, a smaller model, or --lora in training"
        ) from None
