"""Exported files, read by the real `datasets` and trained on for a step by the real TRL."""

import json
import math
from pathlib import Path

import pytest
import trl
from datasets import load_dataset
from transformers import AutoConfig, AutoModelForCausalLM

import stategrade
from support.byte_model import write_byte_model
from support.command import cli
from support.suites import LIBRARY

pytestmark = pytest.mark.service

ONE_STEP = {"max_steps": 1, "max_length": None, "per_device_train_batch_size": 1, "report_to": "none", "use_cpu": True}


@pytest.fixture(autouse=True)
def _count_no_download(monkeypatch):
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)


def trainer_for(form, trainer, config):
    stategrade.run(LIBRARY, "sloppy:0.5", k=6, out="a.run", state_only=True)
    Path("data.jsonl").write_text(cli("export", "a.run", "--format", form).out)
    tokenizer = write_byte_model("model")
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained("model")).save_pretrained("model")
    dataset = load_dataset("json", data_files="data.jsonl", split="train", cache_dir="cache")
    arguments = config("out", bf16=False, save_strategy="no", **ONE_STEP)
    lines = [json.loads(line) for line in Path("data.jsonl").read_text().splitlines()]
    assert len({line["task"] for line in lines}) > 1  # so that calls and tools differ in their keys from row to row

    def rendered(line, *parts):
        messages = [message for part in parts for message in line[part]]
        return tokenizer.apply_chat_template(messages, tools=line["tools"], tokenize=False)

    made = trainer("model", args=arguments, train_dataset=dataset, processing_class=tokenizer)
    return made, zip(lines, made.train_dataset, strict=True), rendered


def test_the_sft_trainer_learns_from_the_very_conversations():
    trainer, rows, rendered = trainer_for("sft", trl.SFTTrainer, trl.SFTConfig)
    for line, row in rows:
        assert trainer.processing_class.decode(row["input_ids"]) == rendered(line, "messages")
        assert all(part in rendered(line, "messages") for part in ("search_knowledge", "<tool_call>", "<DONE>"))
    assert 0 < trainer.train().training_loss < math.inf


def test_the_dpo_trainer_splits_each_pair_where_the_file_does():
    trainer, rows, rendered = trainer_for("dpo", trl.DPOTrainer, trl.DPOConfig)
    decode = trainer.processing_class.decode
    for line, row in rows:
        assert decode(row["prompt_ids"]) == rendered(line, "prompt") + "<|im_start|>assistant\n"
        for side in ("chosen", "rejected"):
            assert decode(row["prompt_ids"] + row[f"{side}_ids"]) == rendered(line, "prompt", side)
    assert trainer.train().training_loss == pytest.approx(math.log(2), abs=1e-3)  # the model is still its reference
