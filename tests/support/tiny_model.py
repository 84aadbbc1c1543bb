"""A language model with random weights that trains in seconds, and a world that is small enough for it."""

from importlib.resources import files

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from support.suites import write

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
WORDS = (
    "system user assistant look() pay() deny() Result: ok Done. Claim Decide. The tools: "
    "To call a tool, reply with a line such as name(key=value), with JSON values."
)
TOOLS = """
    from stategrade import Database, tool

    @tool
    def look(db: Database) -> str:
        return db.one("select state from claims")["state"]

    @tool
    def pay(db: Database) -> str:
        db.execute("update claims set outcome = 'pay' where outcome is null")
        return "ok"

    @tool
    def deny(db: Database) -> str:
        db.execute("update claims set outcome = 'deny' where outcome is null")
        return "ok"
"""
WORKFLOWS = """
    from stategrade import workflow

    @workflow(tasks=20)
    def claim(draw):
        state, decision = draw.in_turn(["BROKEN TO BITS", "as good as new"]), draw.in_turn({decisions})
        return dict(
            request=f"Claim {{draw.between(100, 999)}}",
            start=dict(claims=[dict(id=1, state=state)]),
            solution=["look", decision, dict(say="Done.")],
        )
"""
BY_THE_STATE, WHATEVER_THE_STATE = ["pay", "deny"], ["pay", "pay", "deny", "deny"]


def tiny_world(folder, decisions=BY_THE_STATE):
    suite = "database: schema.sql\ntools: tools.py\nworkflows: workflows.py\nlimits: {turns: 3, replies: 0}\n"
    return write(
        folder,
        {
            "suite.yaml": suite,
            "schema.sql": "create table claims (id integer primary key, state text, outcome text);",
            "tools.py": TOOLS,
            "workflows.py": WORKFLOWS.format(decisions=decisions),
            "prompt.md": "Decide.",
        },
    )


def tiny_tokenizer(template="smollm2", special=()):
    """With one of the chat templates that TRL ships, or none."""
    bytewise = Tokenizer(models.BPE())
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=[*SPECIAL, *special], initial_alphabet=alphabet, show_progress=False)
    bytewise.train_from_iterator([WORDS, *WORDS.split()], trainer)
    ends = {"bos_token": SPECIAL[0], "pad_token": SPECIAL[0], "eos_token": special[0] if special else SPECIAL[2]}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bytewise, **ends)
    if template:
        tokenizer.chat_template = files("trl").joinpath(f"chat_templates/{template}.jinja").read_text()
    return tokenizer


def tiny_model(folder, kind="llama", template="smollm2", **settings):
    tokenizer = tiny_tokenizer(template)
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    if kind not in ("gpt2", "bloom"):
        shape |= {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
    ends = {"bos_token_id": 0, "pad_token_id": 0, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **shape | ends | settings)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
