"""Finds a wrong key, name or address while a suite is still starting, from a list of models, which is never billed."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager

from stategrade.core.attempt import Role
from stategrade.core.errors import BadInput, unknown
from stategrade.models.conversation import Json
from stategrade.models.failures import ProviderError, Unreachable
from stategrade.models.spec import ModelSpec
from stategrade.models.transport import Endpoint

logger = logging.getLogger(__name__)

SLOW_START = 1.0  # seconds; after a quicker start the first request tells as soon, and for certain
_VARIANT = re.compile(r"^models/|(:[\w.-]+|-latest|-\d{8})$")  # Gemini's prefix; a tag, or the date of an alias


@asynccontextmanager
async def checking_meanwhile(models: Mapping[Role, ModelSpec]) -> AsyncIterator[None]:
    """Never holds the block up. Breaks it off with `BadInput` if no request can work."""
    try:
        async with asyncio.TaskGroup() as group:
            check = group.create_task(_check_all(models))
            yield
            check.cancel()
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def _check_all(models: Mapping[Role, ModelSpec]) -> None:
    await asyncio.sleep(SLOW_START)
    checked = set()
    for role, spec in models.items():
        if (reached_as := (spec.name, spec.url(), spec.settings.api_key_env)) not in checked:
            checked.add(reached_as)
            await _check(role, spec)


async def _check(role: Role, spec: ModelSpec) -> None:
    """A server may take names that it does not list, guard its list apart, or be starting too: those only warn."""
    endpoint = Endpoint(spec)
    try:
        listed = _names_in(await endpoint.get("/v1/models" if spec.provider == "anthropic" else "/models"))
    except ProviderError as refused:
        cause = f"{spec.name}: {endpoint.redacted(str(refused))}"
        if refused.names_a_wrong_key:
            raise BadInput(f"the {role}'s model cannot be used; check its key. {cause}") from None
        if isinstance(refused, Unreachable):
            logger.warning("the %s's model cannot be reached; check its address. %s", role, cause)
        elif refused.status == 401:
            logger.warning("the %s's server will not list its models, so the key may be wrong. %s", role, cause)
        return
    finally:
        await endpoint.close()
    if listed and spec.provider != "azure" and not _is_among(spec.model, listed):  # Azure lists no deployments
        logger.warning("the %s's server does not list its model: %s", role, unknown("model", spec.model, listed))


def _names_in(reply: Json) -> list[str]:
    """Empty unless it is the whole list."""
    entries = reply.get("data")
    if not isinstance(entries, list) or reply.get("has_more"):
        return []
    return [entry["id"] for entry in entries if isinstance(entry, dict) and isinstance(entry.get("id"), str)]


def _is_among(model: str, listed: Iterable[str]) -> bool:
    return any(model == _VARIANT.sub("", name) or name in (model, model.partition(":")[0]) for name in listed)
