"""Put the parts of a replayed conversation together, as the task that it would become."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

from stategrade.core.column_names import is_prose_name, to_snake_case
from stategrade.core.events import Call, Message, list_calls, list_messages
from stategrade.core.formatting import format_row
from stategrade.core.io.text import digest
from stategrade.core.labels import build_returns
from stategrade.core.masking import Masker, find_secrets, may_need_masks
from stategrade.core.secrets import get_known_secrets
from stategrade.core.sentences import find_requests
from stategrade.core.task import SayStep, Task
from stategrade.drafting.asks import Ask, build_ask
from stategrade.drafting.brief import build_brief
from stategrade.drafting.expect import build_expected
from stategrade.drafting.logs.reading import Conversation
from stategrade.drafting.pasted import find_pasted_secrets
from stategrade.drafting.replay import Replay, Replayer, Unusable, has_result
from stategrade.drafting.solution import Step, build_steps, choose_calls, list_replies, merge_returns, summarize_answer
from stategrade.episode.users.scripted.goal import content_words
from stategrade.suites.answering import claims_work, find_missing_answer, is_refusal, list_statements
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.solution import iter_named_values
from stategrade.suites.secret_values import SECRET_LABEL
from stategrade.suites.tasks import TaskRules

# What a draft from an attempt takes over from that attempt's task, since no conversation shows it.
_INHERITED = ("domain", "severity", "limits", "history", "start", "checks", "says", "never_says", "rules")
_MAX_ENTRIES = 30  # a longer `expect` is no help to a reader
_ENTRIES_IN_SUMMARY = 5
_READ_VERBS = content_words("get list search find lookup read fetch view check show calculate think")


@dataclass(frozen=True, slots=True)
class Version:
    """Holds one way to write a draft, with its secrets masked."""

    data: dict[str, Any]
    notes: list[str]  # what a person should check
    needs_secret: bool  # a call that must succeed was given a secret, for which the task has only a label


class Candidate:
    """Describes the task of one conversation. `source` and `rules` are those of the task that gave its start state."""

    def __init__(
        self, conversation: Conversation, replay: Replay, replayer: Replayer, source: Task, rules: TaskRules
    ) -> None:
        self.conversation, self.renamed = conversation, replay.agreement.renamed
        self._replay, self._rules, self._tools = replay, rules, {tool.name: tool for tool in replayer.suite.tools}
        self.brief = build_brief(conversation.events, replay, replayer.suite, source)
        self._task = replace(source, request=self.brief.request, user=self.brief.user, solution=None)
        context = TaskContext(replayer.suite, self._task, rules, replay.play)
        self.expected = build_expected(replay, context, replayer.varying)
        self._worked = [call for call in replay.play.calls if not call.result.error]
        self._is_handed_over = any(self._tools[call.step.tool].ends_conversation for call in self._worked)
        # Nothing but a solution without `expect` requires a call that leaves no row.
        self._unseen = [
            call.step.tool
            for call in self._worked
            if call.step.tool in replayer.sandboxes.irreversible and not replay.play.changes
        ]
        self.changes_nothing = not (self.expected.entries or self._unseen)
        self._require_finished()

    @cached_property
    def kind(self) -> str:
        """Return what kind of thing the conversation did, in words. It names the conversation's group."""
        if not self.changes_nothing:
            codes = sorted(self.expected.codes, key=lambda code: ("=" in code, code))
            codes += [f"{tool} repeated" for tool in self._repeated]
            return f"{', '.join(self._acting_tools)}: {', '.join(codes)}".strip(": ")
        calls = self._replay.play.calls
        how = [
            *(["after a lookup"] if any(not self._tools[c.step.tool].ends_conversation for c in self._worked) else []),
            *(f"{call.step.tool} fails" for call in calls[-1:] if call.result.error),
            *(["handed over"] if self._is_handed_over else []),
            *(["said to be done"] if self._claims_work else []),
        ]
        return ", ".join([f"no change on {' and '.join(self._asked_for)}" if self._asked_for else "no change", *how])

    @cached_property
    def case(self) -> str:
        """Return a digest that is equal for conversations whose users said the same."""
        said = re.findall(r"\w+", self.brief.request.casefold()), self.brief.ids, self.brief.answers
        return digest([self.conversation.task or said, self._task.start_digest])

    @cached_property
    def about(self) -> str:
        """Return a digest that is equal for conversations whose requests are worth comparing."""
        lookups = [call.arguments for call in self._worked[:1] if not call.result.changes]
        return digest([self.conversation.task or self.brief.ids or lookups or self.ask.topics, self._task.start_digest])

    @cached_property
    def ask(self) -> Ask:
        if self.conversation.task:  # all attempts at a task were asked the same
            return Ask([], [], [], [], [], [], {}, is_question=False)
        is_dealt_with = self._claims_work or self._is_handed_over or any(map(is_refusal, self._statements))
        is_question = self.changes_nothing and not is_dealt_with
        return build_ask(self.brief, self._worked, self._tools, self._acting_tools, is_question=is_question)

    @cached_property
    def subject(self) -> str:
        """Return a digest that is equal for conversations about the same records, with the same end."""
        calls = self._worked[:1] if self.changes_nothing else []
        return digest([self.expected.state, [call.step.arguments for call in calls], self._task.start_digest])

    @cached_property
    def words(self) -> frozenset[str]:
        return content_words(" ".join([self.brief.request, *self.brief.user.knows.values()]))

    @cached_property
    def tools_used(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(call.step.tool for call in self._worked))

    @cached_property
    def group_name(self) -> str:
        """Return how the ids of the group's drafts begin, by which a later run finds them."""
        words = ["no-change", *self._asked_for[:1]] if self.changes_nothing else self._acting_tools[:2]
        slug = re.sub(r"[^a-z\d]+", "-", to_snake_case("-".join(words))).strip("-")
        return f"{slug[:40].rstrip('-') or 'task'}-{digest(self.kind)[:4]}"

    @cached_property
    def name(self) -> str:
        return self.group_name + digest([self.case, self.expected.state])[:5]

    def list_versions(self) -> Iterator[Version]:
        """Yield ways to write the task, the shortest first. A later one is for when the audit refuses the earlier."""
        events, calls = self.conversation.events, self._replay.play.calls
        end = self._replay.positions[-1] - 0.5 if self._is_handed_over else len(events)
        answer = [(end, self._answer)] if self._answer else []
        shortest = build_steps(self._replay, self._chosen, answer)
        worked = [n for n, call in enumerate(calls) if n in self._chosen or not call.result.error]
        whole = build_steps(self._replay, range(len(calls)), list_replies(events) or answer)
        is_explicit = self.expected.is_complete and len(self.expected.entries) <= _MAX_ENTRIES and not self._unseen
        if is_explicit:
            yield self._build_version(shortest, has_expect=True)
            yield self._build_version(build_steps(self._replay, worked, answer), has_expect=True)
            yield self._build_version(whole, has_expect=True)
        if not self.changes_nothing:
            yield self._build_version(shortest, has_expect=False)
            yield self._build_version(whole, has_expect=False)

    def summarize(self, length: int) -> list[str]:
        """Return the request and then each change, masked and on one line of at most `length` characters."""
        entries = self.expected.entries[:_ENTRIES_IN_SUMMARY]
        if self._pasted or may_need_masks(repr([self.conversation.events, entries]), get_known_secrets()):
            lines = [self.mask(self.brief.request), *map(_describe_entry, self._mask_data(entries))]
        else:
            lines = [self.brief.request, *map(_describe_entry, entries)]
        return [" ".join(line.split())[:length] for line in lines]

    def mask(self, text: str) -> str:
        return self._masker.mask(Message("user", text)).text

    def _mask_data(self, data: Any) -> Any:
        """Mask data, also where a short secret is the whole value of a field with a harmless name."""

        def hide(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: hide(item) for key, item in value.items()}
            if isinstance(value, list):
                return [*map(hide, value)]
            return self._masker.given[str(value)] if str(value) in self._pasted else value

        return self._masker.mask(hide(data))

    @cached_property
    def _acting_tools(self) -> list[str]:
        """Return the tools that wrote. Their order does not make another kind of conversation."""
        return sorted({*(call.step.tool for call in self._replay.play.calls if call.result.changes), *self._unseen})

    @cached_property
    def _repeated(self) -> list[str]:
        """Return the tools that wrote twice with the same arguments."""
        writes = Counter((c.step.tool, digest(c.step.arguments)) for c in self._worked if c.result.changes)
        return sorted({tool for (tool, _), times in writes.items() if times > 1})

    @cached_property
    def _statements(self) -> list[str]:
        return list_statements([text for _, text in list_replies(self.conversation.events)])

    @cached_property
    def _claims_work(self) -> bool:
        return self.changes_nothing and claims_work(self._statements, self.brief.request)

    @cached_property
    def _asked_for(self) -> list[str]:
        """Return the words of the request that name a tool which was not used, such as "cancel"."""
        used = {*self.tools_used, *(name for name in self._tools if content_words(name) & _READ_VERBS)}
        unused = content_words(" ".join(self._tools)) - content_words(" ".join(used))
        words = dict.fromkeys(re.findall(r"[^\W\d_]+", " ".join(self._tools).lower()))
        asked = content_words(self.brief.request) & unused
        return sorted({content_words(word): word for word in words if content_words(word) & asked}.values())[:2]

    @cached_property
    def _answer(self) -> str:
        if not self.changes_nothing:
            return ""
        return summarize_answer(self.conversation.events, self.brief.request) or "I am handing you over."

    @cached_property
    def _chosen(self) -> list[int]:
        acting = [
            name for name, tool in self._tools.items() if tool.irreversible or tool.ends_conversation or tool.user
        ]
        return choose_calls(self._replay, self._task, [*acting, *self._unseen], self._answer)

    @cached_property
    def _pasted(self) -> list[str]:
        found = find_pasted_secrets(self.conversation.events, self._replay.play.calls)
        return [value for value in dict.fromkeys(found) if value not in str(self._rules.written)]

    @cached_property
    def _masker(self) -> Masker:
        """Return a masker that knows the conversation's secrets, except those that the suite's own task states."""
        played = [Call(c.step.tool, c.step.arguments, c.result.text) for c in self._replay.play.calls]
        everything = [list(self.conversation.events), played, self._replay.play.changes]
        stated = {value: value for value in find_secrets(everything) if value in str(self._rules.written)}
        labels = (f"masked-secret-{n:04}" for n in count(1))
        masker = Masker(labels, dict(zip(self._pasted, labels, strict=False)) | stated)
        masker.mask(everything)
        masker.given |= {label: label for label in masker.given.values()}  # some texts are masked twice
        return masker

    def _require_finished(self) -> None:
        events = self.conversation.events
        last = next(event for event in reversed(events) if isinstance(event, Message | Call))
        if isinstance(last, Call) and not has_result(last) and self.conversation.status is None:
            raise Unusable("unfinished", f"it ends in a call of {last.tool} that has no result")
        if not self.changes_nothing or self._is_handed_over:
            return
        replies = [text for _, text in list_replies(events)]
        task = replace(self._task, solution=(SayStep(self._answer),))
        waits = isinstance(last, Message) and last.role == "agent" and find_requests(last.text)
        if waits and not list_statements(replies[-1:]) and not any(map(is_refusal, list_statements(replies))):
            raise Unusable("unfinished", "nothing changed, and the agent's last question has no answer")
        if not list_statements(replies) or find_missing_answer(task, events):
            raise Unusable("unfinished", "nothing changed, and no reply declines the request or answers it")

    def _build_version(self, steps: list[Step], *, has_expect: bool) -> Version:
        user, written = self.brief.user, self._rules.written
        goal = user.goal
        if self.changes_nothing and not written.get("user"):  # or the user might accept an offer that this one did not
            goal = f"{goal or 'Get what you ask for.'} If that is not possible, leave everything as it is."
        free_text = [*(".".join(column) for column in sorted(self._rules.free_text)), *self.expected.free_text]
        brief = {"goal": goal, "knows": dict(user.knows), "background": user.background}
        logged: dict[str, Any] = {
            "request": self.brief.request,
            "user": {key: value for key, value in brief.items() if value},
            "expect": self.expected.entries if has_expect else None,
            "solution": steps,
        }
        logged["request"] = self.mask(logged["request"])
        logged["solution"] = [{"say": self.mask(step["say"])} if "say" in step else step for step in steps]
        knows = logged["user"].get("knows", {})
        knows |= {name: self.mask(value) for name, value in knows.items()}
        logged = self._mask_data(logged)
        needs_secret = self._return_secrets(logged["solution"])
        # Another agent may need more turns than this one did.
        replies = 2 * sum(message.role == "user" for message in list_messages(self.conversation.events)[1:])
        data = {
            "draft": True,
            **{key: logged[key] for key in ("request", "user") if logged[key]},
            **({"limits": {"replies": replies}} if replies > self._task.limits.replies else {}),
            **{key: written[key] for key in _INHERITED if written.get(key)},
            **({"free_text": list(dict.fromkeys(free_text))} if free_text else {}),
            **({"expect": logged["expect"]} if has_expect else {}),
            **({"answers": True} if self.changes_nothing else {}),
            "solution": logged["solution"],
        }
        return Version(data, [*map(self.mask, self._list_notes(has_expect=has_expect))], needs_secret)

    def _return_secrets(self, steps: list[Step]) -> bool:
        """Bind each secret's label to the result that gave it. Return whether a call needs one that none gave."""
        results: dict[str, list[str]] = {}
        for call in self._worked:
            results.setdefault(call.step.tool, []).append(self._masker.mask(Call("", {}, call.result.text)).result)
        writing = set(self._acting_tools)
        needs_secret = False
        for position, step in enumerate(steps):
            tool = next(iter(step))
            for label in SECRET_LABEL.findall(str(step[tool])) if tool != "say" else ():
                givers = (
                    (s, text) for s in steps[:position] for text in results.get(next(iter(s)), ()) if label in text
                )
                if giver := next(givers, None):
                    giver[0]["returns"] = merge_returns(giver[0].get("returns"), build_returns({label}, giver[1]))
                else:
                    names = (name for name, value in iter_named_values("", step[tool]) if value == label)
                    needs_secret |= tool not in writing or not all(map(is_prose_name, names))
        return needs_secret

    def _list_notes(self, *, has_expect: bool) -> Iterator[str]:
        events, agreement = self.conversation.events, self._replay.agreement
        if not self.changes_nothing:
            yield f"Should this request make {'exactly the changes in `expect`' if has_expect else 'these calls'}?"
        elif self._claims_work:
            yield "The agent said that the request was done, and changed nothing. Is that a bug?"
        else:
            yield "Is it right that nothing changes? If the answer must give a value, add `says`."
        yield from self.brief.doubts
        for tool in self._repeated:
            yield f"The agent called {tool} again with the same arguments, and the task requires both. Is that a bug?"
        if not has_expect:
            yield "There is no `expect`, so all that the solution does is required."
        if "preference" in self.brief.user.knows and not self._rules.written.get("user"):
            yield "The user asked for more later. Does `preference` say all of it, and leave one right outcome?"
        if self._is_handed_over:
            yield "The agent handed the user over. The task does not require that."
        if self.expected.unsteady:
            names = ", ".join(self.expected.unsteady)
            yield f"Each replay writes another value to {names}. List that under `generated` in suite.yaml."
        if agreement.moved_date:
            logged, replayed = agreement.moved_date
            yield f"The log has {logged} where the suite's clock gives {replayed}. Do the request's dates still fit?"
        if unchecked := sum(not has_result(call) for call in list_calls(events) if self.conversation.status is None):
            yield f"The log has no result for {unchecked} of the lookups, so those were not compared."


def _describe_entry(entry: dict[str, Any]) -> str:
    action, table = next(iter(entry.items()))
    where = f" ({format_row(entry['where'])})" if "where" in entry else ""
    return f"{action} {table}{where} {format_row(entry.get('values', {}))}"
