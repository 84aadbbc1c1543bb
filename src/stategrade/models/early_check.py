"""Detect a wrong key, model name or address while a suite is still starting.

The check asks each server for its list of models, which is never billed.
"""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager

from stategrade.core.attempt import Role
from stategrade.core.errors import BadInput, describe_unknown
from stategrade.models.conversation import Json
from stategrade.models.errors import ProviderError, Unreachable
from stategrade.models.spec import ModelSpec
from stategrade.models.transport import HttpTransport

logger = logging.getLogger(__name__)

SLOW_START = 1.0  # seconds; after a quicker start, the first real request finds the problem as soon and for certain
_VARIANT = re.compile(r"^models/|(:[\w.-]+|-latest|-\d{8})$")  # Gemini's prefix, a tag, or an alias's date


@asynccontextmanager
async def check_models_in_background(models: Mapping[Role, ModelSpec]) -> AsyncIterator[None]:
    """Check the models while the block runs. Never delay it, but interrupt it with `BadInput` for a wrong key."""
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
        connection = (spec.name, spec.url(), spec.settings.api_key_env)
        if connection not in checked:
            checked.add(connection)
            await _check(role, spec)


async def _check(role: Role, spec: ModelSpec) -> None:
    """Raise for a wrong key, and only warn of the rest.

    A server may accept names that it does not list, protect its list separately, or still be starting.
    """
    provider = spec.host
    if provider.models_path is None:
        return
    transport = HttpTransport(spec.find_endpoint())
    try:
        listed = _read_model_names(await transport.get(provider.models_path))
    except ProviderError as error:
        cause = f"{spec.name}: {transport.redact(str(error))}"
        if error.is_wrong_key:
            raise BadInput(f"the {role}'s model cannot be used; check its key. {cause}") from None
        if isinstance(error, Unreachable):
            logger.warning("the %s's model cannot be reached; check its address. %s", role, cause)
        elif error.status == 401:
            logger.warning("the %s's server will not list its models, so the key may be wrong. %s", role, cause)
        return
    finally:
        await transport.close()
    if listed and provider.lists_every_model and not _is_listed(spec.model, listed):
        logger.warning(
            "the %s's server does not list its model: %s", role, describe_unknown("model", spec.model, listed)
        )


def _read_model_names(reply: Json) -> list[str]:
    """Return the listed names, or none if the list is incomplete."""
    entries = reply.get("data")
    if not isinstance(entries, list) or reply.get("has_more"):
        return []
    return [entry["id"] for entry in entries if isinstance(entry, dict) and isinstance(entry.get("id"), str)]


def _is_listed(model: str, listed: Iterable[str]) -> bool:
    return any(model == _VARIANT.sub("", name) or name in (model, model.partition(":")[0]) for name in listed)
