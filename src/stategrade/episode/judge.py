"""The yes/no judge."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from stategrade.core.attempt import Check
from stategrade.core.errors import Fault
from stategrade.core.events import Event
from stategrade.episode.asking import TRIES, Asker, between_tags
from stategrade.episode.conversation_log import LEGEND, Log, whole_log
from stategrade.episode.decision import Decision, read_decision, read_yes_or_no
from stategrade.episode.journal import Journal
from stategrade.episode.prompts import built_in_prompt
from stategrade.models.model import ContextOverflow, Model

ONE_WORD = "Answer with the one word Yes or No."
_OR_UNKNOWN = (
    'Parts of long arguments and results are left out, as marked. If they could change your answer, answer "unknown".'
)
_LONGEST_REASON = 1000  # characters


class ModelJudge:
    def __init__(self, model: Model, prompt: str, journal: Journal, seed: int) -> None:
        self._asker = Asker(model, prompt, seed, journal.usage.append)

    async def check(self, rubric: str, events: Sequence[Event]) -> Check:
        decision, log = await self._asker.fit(events, partial(self._decide, rubric))
        if decision.holds is None:
            try:
                decision = await self._decide(rubric, log := whole_log(events))
            except ContextOverflow as overflow:
                raise self._asker.too_long(overflow) from None
        unseen = f" (The judge did not see {log.omitted:,} characters of long arguments and results.)"
        detail = decision.reason[:_LONGEST_REASON] + (unseen if log.omitted else "")
        return Check("rubric", rubric, decision.holds is True, detail.strip())

    async def holds(self, question: str, text: str) -> bool:
        asker = self._asker
        if asker.model.spec.settings.prompt is None:
            asker = replace(asker, prompt=built_in_prompt("judge_text"))
        decision = await asker.ask(between_tags({"text": text}), f"Question: {question}", ONE_WORD, read_yes_or_no)
        return decision.holds is True

    async def reply(self, messages: Sequence[tuple[str, str]]) -> str:
        model, system = self._asker.model, [text for role, text in messages if role == "system"]
        conversation = model.conversation(system, seed=self._asker.seed)
        for role, text in messages:
            if role != "system":
                (conversation.add_user if role == "user" else conversation.add_said)(text)
        for _ in range(TRIES):
            if words := (await model.complete(conversation, self._asker.record)).text:
                return words
            conversation.reseed()
        raise Fault("judge", f"the judge said nothing in {TRIES} tries; judge.max_tokens may be too low")

    async def _decide(self, rubric: str, log: Log) -> Decision:
        # The legend is no part of the prompt, so that a user's own prompt need not explain the log.
        material, question = f"{LEGEND}\n\n{between_tags({'text': log.text})}", f"Question: {rubric}"
        if not log.omitted:
            return await self._asker.ask(material, question, ONE_WORD, read_yes_or_no)
        form = "Answer with the one word Yes, No or Unknown."
        return await self._asker.ask(material, f"{_OR_UNKNOWN}\n\n{question}", form, read_decision)
