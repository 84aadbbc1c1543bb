"""Which secret a role's server is sent."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from importlib import import_module

from stategrade.core.errors import BadInput
from stategrade.core.secrets import read_key
from stategrade.models.spec import PROVIDERS, ModelSpec

AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"


@dataclass(frozen=True, slots=True)
class Credentials:
    """At most one of the three. With none, the server is the user's own."""

    key: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    sign_in: Callable[[], Awaitable[str]] | None = None


def credentials_for(spec: ModelSpec) -> Credentials:
    provider, named = PROVIDERS[spec.provider], spec.settings.api_key_env
    if named == "" and spec.provider == "openai":
        return Credentials()  # `openai/` may be anybody's server, and OPENAI_API_KEY may be meant for another role's
    variables = [named] if named else [name for name in (provider.key_variable, provider.token_variable) if name]
    for variable in variables:
        if secret := read_key(variable):
            if not (secret.isascii() and secret.isprintable()):
                raise BadInput(f"{spec.name}: its key holds characters that no key has")
            return Credentials(token=secret) if variable == provider.token_variable else Credentials(key=secret)
    if named:
        # Not quoted, in case what was given is the key itself.
        raise BadInput(f"{spec.name} needs a key, and the variable that `api_key_env` names is not set")
    if spec.provider == "azure":
        return Credentials(sign_in=_azure_sign_in(spec, variables))
    if variables and spec.url() == provider.default_url:
        raise BadInput(f"{spec.name} needs a key; set {variables[0]}")
    return Credentials()


def _azure_sign_in(spec: ModelSpec, variables: list[str]) -> Callable[[], Awaitable[str]]:
    """Tokens that are renewed as they run out, which a long run needs."""
    missing = f"{spec.name} needs a key; set {' or '.join(variables)}"
    try:
        identity = import_module("azure.identity")
    except ImportError:
        raise BadInput(f"{missing}, or sign in with `pip install azure-identity` and `az login`") from None
    fetch = identity.get_bearer_token_provider(identity.DefaultAzureCredential(), AZURE_SCOPE)

    async def token() -> str:
        try:
            return str(await asyncio.to_thread(fetch))
        except Exception as error:
            raise BadInput(f"{missing}, or run `az login`. Signing in failed: {error}") from None

    return token
