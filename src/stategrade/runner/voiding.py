"""Takes back a run's verdicts when its code has used the source, since any of them may rest on the wrong database."""

from collections.abc import Iterator
from contextlib import contextmanager

from stategrade.core.attempt import Attempt, SystemFailure
from stategrade.core.errors import SourceWritten
from stategrade.store.writer import RunWriter


@contextmanager
def voiding_on_source_write(writer: RunWriter) -> Iterator[None]:
    """Turn each saved attempt into an error, which no gate passes, no regrade revives and a resume makes again."""
    try:
        yield
    except SourceWritten as written:
        failure = SystemFailure("sandbox", str(written))
        with writer.transaction():
            for old in writer.attempts():
                writer.save(Attempt(old.task, old.number, "error", error=failure, events=old.events, usage=old.usage))
        raise
