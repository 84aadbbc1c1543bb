"""Run by test_verl.py in verl's environment: its own config, dataset, worker and advantages, with a fake server."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import ray
import torch
from hydra import compose, initialize_config_dir
from verl.experimental.agent_loop.agent_loop import AgentLoopWorker
from verl.experimental.reward_loop.reward_manager.naive import NaiveRewardManager
from verl.protocol import DataProto
from verl.trainer.ppo.ray_trainer import compute_advantage
from verl.trainer.ppo.reward import get_custom_reward_fn
from verl.trainer.ppo.utils import create_rl_dataset
from verl.utils.config import validate_config
from verl.utils.dataset.rl_dataset import collate_fn
from verl.workers.rollout.replica import TokenOutput

from stategrade.core.errors import BadInput
from support.byte_model import END, write_byte_model
from support.command import cli
from support.suites import LIBRARY, ROOT, copy_of_library

EXAMPLE = ROOT / "examples" / "verl"
ASK = "ok, what is your card number?"
RENEW = '<tool_call>{"name": "renew_loan", "arguments": {"loan_id": 7}}</tool_call>'
DONE = "That is ok now. <DONE>"
PASS, FAIL, BREAK = [ASK, RENEW, DONE], [DONE], [RENEW, ConnectionError("the engine died")]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    yield SimpleNamespace(folder=folder, tokenizer=write_byte_model(folder))
    assert not ray.is_initialized()


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


class Server:
    """Plays a script for each rollout, a byte at a time, which is not how the tokenizer would encode it."""

    def __init__(self, tokenizer, scripts):
        self.tokenizer, self.scripts, self.left, self.turns = tokenizer, list(scripts), {}, {}

    async def generate(self, request_id, *, prompt_ids, sampling_params):
        if request_id not in self.left:
            self.left[request_id], self.turns[request_id] = list(self.scripts.pop(0)), []
        await asyncio.sleep(0)
        if isinstance(text := self.left[request_id].pop(0), Exception):
            raise text
        if text is None:
            return TokenOutput(token_ids=[], stop_reason="aborted")
        ids = [token for piece in [*text, END] for token in self.tokenizer.encode(piece, add_special_tokens=False)]
        ids = ids[: sampling_params["max_tokens"]]
        self.turns[request_id].append((list(prompt_ids), ids))
        logprobs = [-token / 1024 for token in ids] if sampling_params["logprobs"] else None
        version = {"global_steps": len(self.turns[request_id])}
        return TokenOutput(token_ids=ids, log_probs=logprobs, stop_reason="completed", extra_fields=version)


def dataset_file(name, *arguments):
    result = cli("tasks", *arguments)
    assert result.code == 0, result.err
    Path(name).write_text(result.out)
    return name


def configured(model, *overrides, train=None, validation=None, loop=EXAMPLE / "agent_loop.yaml"):
    train = train or dataset_file("train.jsonl", LIBRARY, "--task", "first-renewal", "--verl", "train")
    with initialize_config_dir(str(EXAMPLE), version_base=None):
        return compose(
            "grpo",
            [
                f"actor_rollout_ref.model.path={model.folder}",
                f"actor_rollout_ref.rollout.agent.agent_loop_config_path={loop}",
                f"data.train_files={Path(train).resolve()}",
                f"data.val_files={Path(validation or train).resolve()}",
                "data.filter_overlong_prompts_workers=null",
                "actor_rollout_ref.rollout.calculate_log_probs=true",
                *overrides,
            ],
        )


def dataset_of(model, config, files="train_files"):
    return create_rl_dataset(config.data[files], config.data, model.tokenizer, None)


def roll_out(model, config, *scripts, reward_workers=lambda: None):
    """One group, through verl's worker."""
    server, row = Server(model.tokenizer, scripts), dataset_of(model, config)[0]
    batch = DataProto.from_single_dict(collate_fn([row] * len(scripts)))

    async def generate():
        return await AgentLoopWorker(config, server, None, reward_workers()).generate_sequences(batch)

    return asyncio.run(generate()), server


def advantages(config, output, groups):
    output.batch["token_level_rewards"] = output.batch["rm_scores"]
    output.non_tensor_batch["uid"] = np.array(list(groups), dtype=object)
    found = compute_advantage(output, config.algorithm.adv_estimator, config=config.algorithm).batch
    assert not found["advantages"][found["response_mask"] == 0].any()
    return (found["advantages"].sum(-1) / found["response_mask"].sum(-1).clamp(min=1)).tolist()


def statuses(output):
    return [outcome["status"] for outcome in output.non_tensor_batch["stategrade"]]


def test_verl_accepts_the_example(model):
    validate_config(configured(model), use_reference_policy=False, use_critic=False)


def test_ids_masks_and_log_probabilities_are_exactly_those_sampled(model):
    output, server = roll_out(model, configured(model), PASS)
    batch, (turns,) = output.batch[0], server.turns.values()
    sampled = [token for _, ids in turns for token in ids]
    assert sampled != model.tokenizer.encode(END.join([*PASS, ""]), add_special_tokens=False)

    whole = batch["input_ids"][batch["attention_mask"] == 1].tolist()
    assert all(whole[: len(prompt) + len(ids)] == prompt + ids for prompt, ids in turns)
    assert whole == turns[-1][0] + turns[-1][1]
    opening = len(turns[0][0])
    places = [len(prompt) - opening + n for prompt, ids in turns for n in range(len(ids))]
    assert batch["response_mask"].nonzero().flatten().tolist() == places
    assert batch["rollout_log_probs"][places].tolist() == [-token / 1024 for token in sampled]
    hidden = model.tokenizer.decode(batch["responses"][batch["response_mask"] == 0], skip_special_tokens=True)
    assert "L-1001" in hidden
    assert "The tool answered" in hidden
    assert batch["rm_scores"].sum() == 1
    assert [output.non_tensor_batch[f"{edge}_global_steps"][0] for edge in ("min", "max")] == [1, 3]


def test_a_system_error_stays_out_of_its_groups_baseline(model):
    config = configured(model)
    output, _ = roll_out(model, config, PASS, PASS, PASS, PASS, FAIL, BREAK, [None], BREAK)
    order = sorted(range(8), key=lambda row: ["passed", "failed", "error"].index(statuses(output)[row]))
    output = output.select_idxs(order)
    assert statuses(output) == ["passed"] * 4 + ["failed"] + ["error"] * 3
    assert output.non_tensor_batch["system_error"].tolist() == [0] * 5 + [1] * 3
    assert not output.batch["response_mask"][5:].any()
    assert all(isinstance(step, int) for step in output.non_tensor_batch["min_global_steps"])

    # a is [1, 1, error], b is [1, error], and c is [1, 0, error]
    assert advantages(config, output, "aabccabc") == pytest.approx([0, 0, 0, 0.7071, -0.7071, 0, 0, 0], abs=1e-3)
    assert advantages(config, output.select_idxs([5, 6]), "aa") == [0, 0]
    config.algorithm.adv_estimator = "grpo"
    assert advantages(config, output, "aabccabc")[0] > 0.5


def test_the_default_trainers_queue_can_store_a_pass_and_an_error(model):
    config, outputs = configured(model), []

    class Collecting(AgentLoopWorker):
        async def _agent_loop_postprocess(self, output, validate, **row):
            outputs.append(output.as_dict())  # as the queue's worker does, which can only be made as a Ray actor

    async def generate(script):
        row = dataset_of(model, config)[0] | {"uid": "u", "session_id": 0, "global_steps": 7}
        trajectory = {"step": 7, "sample_index": 0, "rollout_n": 0, "validate": False}
        await Collecting(config, Server(model.tokenizer, [script]))._run_agent_loop(
            {"logprobs": True}, trajectory, **row
        )

    for script in (PASS, [None]):
        asyncio.run(generate(script))
    passed, broken = outputs
    assert passed.keys() == broken.keys()
    assert (passed["rm_scores"].sum(), broken["response_mask"].tolist()) == (1, [0])
    assert broken["extra_fields"]["min_global_steps"] == 7


def test_a_conversation_that_outgrows_the_response_is_graded_as_it_stands(model):
    for length, status in ((len(RENEW) + 5, "passed"), (20, "failed")):
        output, server = roll_out(model, configured(model, f"data.max_response_length={length}"), [RENEW, DONE])
        ((_, ids),) = next(iter(server.turns.values()))
        assert statuses(output) == [status]
        assert output.batch["responses"].shape == (1, length)
        assert output.batch["responses"][output.batch["response_mask"] == 1].tolist() == ids


def test_verls_reward_manager_can_call_the_reward_function(model):
    config = configured(model, "reward.custom_reward_function.path=pkg://stategrade.training.verl.reward")
    calls = []

    def workers():
        manager = NaiveRewardManager(config, model.tokenizer, get_custom_reward_fn(config))
        remote = SimpleNamespace(remote=lambda data: calls.append(data) or manager.run_single(data))
        return [SimpleNamespace(compute_score=remote)]

    for script, score in ((PASS, 1), (FAIL, 0)):
        output, _ = roll_out(model, config, script, reward_workers=workers)
        assert torch.equal(output.batch["rm_scores"].sum(-1), torch.tensor([float(score)]))
    assert len(calls) == 2


def test_evaluation_tasks_may_validate_and_may_not_train(model, capsys):
    evaluation = dataset_file("evaluation.jsonl", "kiosk", "--verl", "validation")
    with pytest.raises(BadInput, match=r"for evaluation only.*kiosk:train"):
        dataset_of(model, configured(model, train=evaluation))
    training = dataset_file("training.jsonl", "kiosk:train=4", "--verl", "train")
    config = configured(model, train=training, validation=evaluation)
    assert len(dataset_of(model, config)) == 4
    assert len(dataset_of(model, config, "val_files")) == len(Path(evaluation).read_text().splitlines())
    assert "Identical to one of the 4 training tasks: none" in capsys.readouterr().err

    config = configured(model, validation=dataset_file("copy.jsonl", copy_of_library(), "--verl", "validation"))
    dataset_of(model, config)
    with pytest.raises(BadInput, match="these training tasks are also evaluation tasks"):
        dataset_of(model, config, "val_files")


@pytest.mark.parametrize(
    ("override", "problem"),
    [
        ("algorithm.adv_estimator=grpo", "set algorithm.adv_estimator to stategrade_grpo"),
        ("data.custom_cls.path=null", "set data.custom_cls"),
        ("data.max_prompt_length=200", "raise data.max_prompt_length"),
    ],
)
def test_a_config_that_would_train_on_the_wrong_thing_is_refused(model, override, problem):
    with pytest.raises(Exception, match=problem):  # hydra wraps what a constructor raises
        roll_out(model, configured(model, override), PASS)


def test_a_misspelt_option_and_a_changed_task_are_named(model):
    Path("loop.yaml").write_text((EXAMPLE / "agent_loop.yaml").read_text().replace("reward: ", "rewrd: "))
    with pytest.raises(Exception, match="did you mean 'reward'"):
        roll_out(model, configured(model, loop=Path("loop.yaml").resolve()), PASS)
    row = json.loads(Path("train.jsonl").read_text())
    Path("old.jsonl").write_text(json.dumps(row | {"extra_info": row["extra_info"] | {"digest": "older"}}))
    with pytest.raises(BadInput, match="first-renewal has changed since the dataset was written"):
        dataset_of(model, configured(model, train="old.jsonl"))
