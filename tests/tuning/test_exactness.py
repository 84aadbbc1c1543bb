"""Sharing tokens, skipping rows and batching change no number: each is held to the plain way of computing it."""

import asyncio
import random
from dataclasses import replace

import pytest
import torch
from trl import GRPOTrainer

import stategrade
from stategrade.agents.local.sampler import Sampler
from stategrade.agents.local.token_loop import Trajectory
from stategrade.agents.local.weights import load_model
from stategrade.integrations.training import scoring
from stategrade.integrations.training.grpo import EpisodeTrainer
from stategrade.integrations.training.recipe import TrainingRecipe
from stategrade.integrations.training.rollouts import Rollouts
from stategrade.runner.options import RunOptions
from support.tiny_model import tiny_model, tiny_world

pytestmark = pytest.mark.service

WIDE = {"initializer_range": 0.3}  # so that what a token attends to matters
KINDS = [
    ("llama", {}, True),
    ("qwen3", {}, True),
    ("gpt2", {}, True),
    ("mistral", {"sliding_window": 8}, False),
    ("bloom", {}, False),
    ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
]


def plain_logprobs(model, ids, temperature=1.0):
    logits = model(input_ids=torch.tensor([ids])).logits[0, :-1] / temperature
    return logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]]


def conversations(local, seeds, at_once, temperature):
    """Three turns each, after prompts that begin alike."""

    async def all_of_them():
        sampler, room = Sampler(local, temperature), asyncio.Semaphore(at_once)

        async def one(seed):
            kept, chance = Trajectory([5] * 300 + list(range(3, 250)) + [7 + seed % 3]), random.Random(seed)
            async with room:
                with sampler.stream(seed) as generate:
                    for _ in range(3):
                        sample = await generate(kept.ids, chance.randint(1, 5))
                        kept.add(sample.ids, by_agent=True, logprobs=sample.logprobs)
                        await asyncio.sleep(chance.choice([0, 0.01]))
                        kept.add([chance.randint(3, 9)] * chance.randint(1, 30), by_agent=False)
            return kept

        return await asyncio.gather(*map(one, seeds))

    return asyncio.run(all_of_them())


@pytest.mark.parametrize(("kind", "settings", "shares"), KINDS)
def test_sampling_and_scoring_give_the_models_own_probabilities(tmp_path, monkeypatch, kind, settings, shares):
    local = load_model(tiny_model(tmp_path, kind, **settings, **WIDE))
    made = conversations(local, range(12), at_once=5, temperature=0.7)
    monkeypatch.setattr(scoring, "_NODES_AT_ONCE", 0)

    assert local.shares is shares
    assert [one.ids for one in conversations(local, [3, 10], 1, 0.7)] == [made[3].ids, made[10].ids]
    assert len({tuple(one.ids) for one in made}) == 12
    portions = list(scoring.split_micro_batches(made, shares))
    assert sorted(row for portion in portions for row in portion) == list(range(12))
    assert (1 < len(portions) < 12) if shares else len(portions) == 12
    for portion in ([made[row] for row in rows] for rows in portions):
        masks = [torch.tensor(one.mask).bool() for one in portion]
        plain = [plain_logprobs(local.model, one.ids, 0.7)[-len(one.mask) :] for one in portion]
        expected = torch.cat([values[mask] for values, mask in zip(plain, masks, strict=True)])
        sampled = torch.cat([torch.tensor(one.logprobs)[mask] for one, mask in zip(portion, masks, strict=True)])
        assert sampled.allclose(expected, atol=2e-3)
        assert scoring.logprobs(local.model, portion, shares, 0.7)[0].allclose(expected, atol=2e-3)


def test_tokens_are_drawn_in_proportion_to_their_probability(tmp_path):
    local = load_model(tiny_model(tmp_path, initializer_range=0.45))

    async def first_tokens(temperature, count):
        sampler = Sampler(local, temperature)

        async def one(seed):
            with sampler.stream(seed) as generate:
                return (await generate([3, 4, 5], 1)).ids[0]

        return torch.tensor(await asyncio.gather(*map(one, range(count))))

    expected = local.model(input_ids=torch.tensor([[3, 4, 5]])).logits[0, -1].softmax(-1)
    drawn = asyncio.run(first_tokens(1.0, 2000)).bincount(minlength=len(expected)) / 2000

    assert 0.1 < expected.max() < 0.9
    assert (drawn - expected).abs().max() < 0.035
    assert asyncio.run(first_tokens(0, 3)).tolist() == [expected.argmax()] * 3


def one_step(folder, monkeypatch, rewards, **recipe):
    """A trainer after the backward pass of one step, whose rollouts have `rewards`; and the ids that were sampled."""
    local, suite = load_model(tiny_model(folder / "model", **WIDE)), stategrade.load(tiny_world(folder / "world"))
    roll_out, read, turns, steps = Rollouts.roll_out, local.chat.parse_turn, {}, []

    async def recorded(rollouts, task, number, generate):
        async def recording(ids, most):
            turns.setdefault(number, []).append((list(ids), list((sample := await generate(ids, most)).ids)))
            return sample

        return replace(await roll_out(rollouts, task, number, recording), reward=rewards[number])

    monkeypatch.setattr(Rollouts, "roll_out", recorded)
    look = local.tokenizer.encode("look()")  # whatever it samples is taken for a call, so that it has several turns
    monkeypatch.setattr(local.chat, "parse_turn", lambda prompt, _, tools: read(prompt, look, tools))
    monkeypatch.setattr(scoring, "_NODES_AT_ONCE", 0)
    recipe = TrainingRecipe(steps=1, tasks_per_step=len(rewards) // 4, group_size=4, **recipe)
    options = RunOptions(settings={"agent.max_tokens": 7, "agent.prompt": str(folder / "world/prompt.md")})
    trainer = EpisodeTrainer(local, suite, suite.tasks, recipe, options, folder / "checkpoints", steps.append)
    batches, generate = [], trainer._generate_and_score_completions
    trainer._generate_and_score_completions = lambda inputs: batches.append(generate(inputs)) or batches[-1]
    trainer.current_gradient_accumulation_steps = 1
    trainer.training_step(trainer.model, next(iter(trainer.get_train_dataloader())))
    return trainer, batches[0], turns, steps[0]


def gradient(model):
    flat = torch.cat([weight.grad.flatten() for weight in model.parameters()])
    model.zero_grad()
    return flat


def test_the_trainer_gets_exactly_the_sampled_ids_and_masks_everything_else(tmp_path, monkeypatch):
    trainer, batch, turns, _ = one_step(tmp_path, monkeypatch, [1, 0, 0, 1, 0, 0, 0, 1])

    retokenised = 0
    for row in range(8):
        prompt = batch["prompt_ids"][row][batch["prompt_mask"][row].bool()].tolist()
        kept = batch["completion_mask"][row].bool()
        ids = prompt + batch["completion_ids"][row][kept].tolist()
        expected = [0] * len(ids)
        assert len(turns[row]) == 3
        for given, sampled in turns[row]:
            assert ids[: len(given) + len(sampled)] == given + sampled
            expected[len(given) : len(given) + len(sampled)] = [1] * len(sampled)
        assert [0] * len(prompt) + batch["tool_mask"][row][kept].tolist() == expected
        retokenised += trainer.processing_class.encode(trainer.processing_class.decode(ids)) != ids
    assert retokenised  # so going by the text would have failed


def test_advantages_can_be_scaled_by_the_mean_of_the_graded_rollouts(tmp_path, monkeypatch):
    rewards = [1, 0, 0, 0, 1, 1, 1, 0, 1, 0, None, None, 0, 0, 0, 0]
    _, batch, _, step = one_step(tmp_path, monkeypatch, rewards, scale_by="mean")

    advantages = [3, -1, -1, -1] + [1 / 3] * 3 + [-1] + [1, -1, 0, 0] + [0] * 4
    assert batch["advantages"].tolist() == pytest.approx(advantages, abs=1e-3)
    assert step.reward == pytest.approx(5 / 14, abs=1e-3)


@pytest.mark.parametrize("drop", [False, True])
def test_the_gradient_is_that_of_trl_on_the_whole_padded_batch(tmp_path, monkeypatch, drop):
    rewards = [1, 1, 1, 1, 0, 1, 0, 1, 1, 1, None, 1, 1, 0, None, 0.5, None, None, None, 1]
    trainer, batch, turns, step = one_step(tmp_path, monkeypatch, rewards, drop_uniform=drop, scale_by="spread")
    ours = gradient(trainer.model)
    monkeypatch.delattr(EpisodeTrainer, "_get_per_token_logps_and_entropies")
    GRPOTrainer._compute_loss(trainer, trainer.model, batch).backward()

    assert ours.norm() > 0.01
    assert (ours - gradient(trainer.model)).norm() < 1e-3 * ours.norm()
    # A uniform group has no advantage. A system error has none, and moves neither its group's mean nor its spread.
    advantages = [0] * 4 + [-0.866, 0.866] * 2 + [0] * 4 + [1, -1, 0, 0] + [0] * 4
    assert batch["advantages"].tolist() == pytest.approx(advantages, abs=1e-3)
    assert (step.groups, step.uniform_groups, step.errors) == (5, 3, 5)
    counted = [4, 5, 6, 7, 12, 13, 15] if drop else [row for row, reward in enumerate(rewards) if reward is not None]
    assert batch["num_items_in_batch"] == sum(len(sampled) for row in counted for _, sampled in turns[row])
