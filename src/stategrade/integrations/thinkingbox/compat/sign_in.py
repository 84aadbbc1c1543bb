"""The bearer token for each kind of credential."""

import asyncio
import json
import math
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import httpx2

from stategrade.core.errors import BadInput
from stategrade.core.secrets import read_key, remember_key
from stategrade.integrations.thinkingbox.compat.config import (
    ApiKey,
    AzureCli,
    AzureIdentity,
    Credential,
    ManagedIdentity,
)

SECONDS_TO_SIGN_IN = 60


class SignInFailed(Exception):
    """Its message holds no token."""


class SignIn:
    def __init__(self, credential: Credential) -> None:
        """Raises `BadInput` for what is missing on this machine. Nothing is fetched yet."""
        self.issued: set[str] = set()
        self.can_renew = not isinstance(credential, ApiKey)
        self._fetch, self._lifetime = _source(credential)
        self._token, self._expires, self._one_at_a_time = "", -math.inf, asyncio.Lock()

    async def token(self, refused: str | None = None) -> str:
        """A new one in place of `refused`, fetched once however many requests were refused with it."""
        async with self._one_at_a_time:
            if time.monotonic() >= self._expires or refused == self._token:
                self._token = await asyncio.to_thread(self._fetch)
                self._expires = time.monotonic() + self._lifetime
                self.issued.add(self._token)
                remember_key(self._token)
            return self._token


def _source(credential: Credential) -> tuple[Callable[[], str], float]:
    match credential:
        case ApiKey(api_key=key):
            return lambda: key, math.inf
        case AzureCli():
            if (program := shutil.which("az")) is None:
                raise BadInput("the credential az-cli needs the Azure CLI, and there is no `az` on the PATH")
            return partial(_from_cli, program, credential.resource), credential.duration
        case ManagedIdentity():
            if missing := [name for name in ("MSI_ENDPOINT", "MSI_SECRET") if not os.environ.get(name)]:
                raise BadInput(f"the credential managed-identity needs {' and '.join(missing)} to be set")
            read_key("MSI_SECRET")
            return partial(_from_managed_identity, credential), credential.duration
        case AzureIdentity():
            return _from_library(credential), 0  # the library keeps its own tokens


def _from_cli(program: str, resource: str) -> str:
    command = [program, "account", "get-access-token", "--resource", resource, "--output", "json"]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=SECONDS_TO_SIGN_IN
        )
        if done.returncode:
            raise SignInFailed(f"`az` gave no token; try `az login`. It said: {done.stderr.strip()}")
        return str(json.loads(done.stdout)["accessToken"])
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError) as error:
        raise SignInFailed(f"`az` gave no token ({type(error).__name__})") from None


def _from_managed_identity(credential: ManagedIdentity) -> str:
    client_id = credential.client_id or os.environ.get("DEFAULT_IDENTITY_CLIENT_ID")
    query = {"resource": credential.resource, **({"clientid": client_id} if client_id else {})}
    try:
        answer = httpx2.get(
            os.environ["MSI_ENDPOINT"],
            params=query,
            headers={"Secret": os.environ["MSI_SECRET"]},
            timeout=SECONDS_TO_SIGN_IN,
        )
        if not answer.is_success:
            raise SignInFailed(f"MSI_ENDPOINT gave no token (HTTP {answer.status_code})")
        return str(answer.json()["access_token"])
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError) as error:
        raise SignInFailed(f"MSI_ENDPOINT gave no token ({type(error).__name__})") from None


def _from_library(credential: AzureIdentity) -> Callable[[], str]:
    arguments = dict(credential.model_extra or {})
    if isinstance(path := arguments.get("certificate_path"), str):
        arguments["certificate_path"] = str(Path(path).expanduser())

    def described(error: Exception) -> str:
        text = f"{type(error).__name__}: {error}"
        for value in arguments.values():
            text = text.replace(value, "***") if isinstance(value, str) and value else text
        return text

    try:
        library = import_module("azure.identity")
    except ImportError:
        raise BadInput("the credential azure-identity needs `pip install 'stategrade[azure]'`") from None
    try:
        identity = getattr(library, credential.name)(**arguments)
    except Exception as error:
        raise BadInput(f"the credential {credential.name} cannot be made: {described(error)}") from None

    def fetch() -> str:
        try:
            return str(identity.get_token(credential.scope).token)
        except Exception as error:
            raise SignInFailed(f"{credential.name} gave no token: {described(error)}") from None

    return fetch
