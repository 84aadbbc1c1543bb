"""Keep a bounded number of candidates from each group, and order them so that the first few differ most."""

from collections import Counter
from collections.abc import Hashable, Iterator

from stategrade.core.limits import MAX_DRAFTS
from stategrade.drafting.candidate import Candidate

DEFAULT_PER_GROUP = 5
_POOL_PER_DRAFT = 4  # candidates that are kept for each draft, to choose from and to replace those that fail the audit


class CandidatePool:
    """Holds the candidates that may still be written."""

    def __init__(self, per_group: int | None) -> None:
        self.is_full = False  # a candidate was turned away because of `MAX_DRAFTS`
        self._per_group = per_group
        self._groups: dict[str, dict[Hashable, Candidate]] = {}
        self._kinds: dict[tuple[str, str], str] = {}  # by case and end state, which make one task however it went
        self._size = 0

    def find_limit(self, candidate: Candidate) -> int:
        """Return the most drafts of a candidate's group. The tasks of a run were meant to differ, so each gets one."""
        return self._per_group or (DEFAULT_PER_GROUP if candidate.conversation.task is None else MAX_DRAFTS)

    def add(self, candidate: Candidate) -> None:
        group = self._groups.get(candidate.kind, {})
        # Of two conversations that give the same task, only one may have kept the suite's rules.
        key = candidate.name, None if candidate.conversation.status else candidate.tools_used
        task = candidate.case, candidate.expected.state
        if key in group or self._kinds.get(task, candidate.kind) != candidate.kind:
            return
        if len(group) >= self.find_limit(candidate) * (_POOL_PER_DRAFT if self._size < MAX_DRAFTS // 2 else 1):
            subjects = Counter(kept.subject for kept in group.values())
            repeated = next((other for other, kept in reversed(group.items()) if subjects[kept.subject] > 1), None)
            if repeated is None or candidate.subject in subjects:
                return
            del group[repeated]
        elif self._size < MAX_DRAFTS:
            self._size += 1
        else:
            self.is_full = True
            return
        self._kinds[task] = candidate.kind
        self._groups.setdefault(candidate.kind, group)[key] = candidate

    def list_groups(self) -> Iterator[tuple[str, list[Candidate]]]:
        """Yield each kind with its candidates. Each is the least like those before it, by its records and its words."""
        for kind, group in self._groups.items():
            waiting, ordered = list(group.values()), list[Candidate]()
            likeness = dict.fromkeys(waiting, 0.0)
            while waiting and len(waiting) > self.find_limit(waiting[0]) - len(ordered):
                ordered.append(latest := min(waiting, key=likeness.__getitem__))
                waiting.remove(latest)
                for other in waiting:
                    shared = len(latest.words & other.words) / (len(latest.words | other.words) or 1)
                    likeness[other] = max(likeness[other], shared + (latest.subject == other.subject))
            yield kind, ordered + waiting
