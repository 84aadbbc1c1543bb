"""Get bearer tokens that expire and have to be renewed during a run, such as Azure's."""

import asyncio
import json
import math
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.core.secrets import read_key, remember_key

TIMEOUT = 60  # seconds for one sign-in
RENEWAL_MARGIN = 300  # seconds before a token expires


class SignInFailed(Exception):
    """No token could be fetched. The message contains no secret."""


class SignIn:
    """This caches a token, and fetches a new one when it expires or is refused."""

    def __init__(self, fetch: Callable[[], tuple[str, float]]) -> None:
        """Take a function that returns a token and its lifetime in seconds. It may block, or raise `SignInFailed`."""
        self.issued: set[str] = set()
        self._fetch = fetch
        self._token = ""
        self._expires = -math.inf
        self._lock = asyncio.Lock()

    async def get_token(self, refused: str | None = None) -> str:
        """Return a valid token. A `refused` token is replaced once, however many requests were refused with it."""
        async with self._lock:
            if time.monotonic() >= self._expires or refused == self._token:
                self._token, lifetime = await asyncio.to_thread(self._fetch)
                self._expires = time.monotonic() + lifetime
                self.issued.add(self._token)
                remember_key(self._token)
            return self._token


# Each of these raises `BadInput` at once for what this machine lacks, and fetches nothing yet.


def use_azure_identity(name: str, scope: str, arguments: Mapping[str, Any]) -> SignIn:
    """Sign in with the credential class of that name in `azure.identity`."""

    def describe(error: Exception) -> str:
        text = f"{type(error).__name__}: {error}"
        for value in arguments.values():  # any of them may be a secret
            if isinstance(value, str) and value:
                text = text.replace(value, "***")
        return text

    try:
        library = import_module("azure.identity")
    except ImportError:
        raise BadInput("signing in with azure-identity needs `pip install 'stategrade[azure]'`") from None
    try:
        credential = getattr(library, name)(**arguments)
    except Exception as error:
        raise BadInput(f"the credential {name} cannot be made: {describe(error)}") from None

    def fetch() -> tuple[str, float]:
        try:
            issued = credential.get_token(scope)
            return str(issued.token), issued.expires_on - time.time() - RENEWAL_MARGIN
        except Exception as error:
            raise SignInFailed(f"{name} gave no token: {describe(error)}") from None

    return SignIn(fetch)


def use_azure_cli(resource: str, lifetime: float) -> SignIn:
    """Sign in with the account of `az login`."""
    program = shutil.which("az")
    if program is None:
        raise BadInput("the credential az-cli needs the Azure CLI, and there is no `az` on the PATH")
    command = [program, "account", "get-access-token", "--resource", resource, "--output", "json"]

    def fetch() -> tuple[str, float]:
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT)
            if done.returncode:
                raise SignInFailed(f"`az` gave no token; try `az login`. It said: {done.stderr.strip()}")
            return str(json.loads(done.stdout)["accessToken"]), lifetime
        except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError) as error:
            raise SignInFailed(f"`az` gave no token ({type(error).__name__})") from None

    return SignIn(fetch)


def use_managed_identity(resource: str, client_id: str | None, lifetime: float) -> SignIn:
    """Sign in with an Azure machine's managed identity, at the address in `MSI_ENDPOINT`."""
    import httpx2

    if missing := [name for name in ("MSI_ENDPOINT", "MSI_SECRET") if not os.environ.get(name)]:
        raise BadInput(f"the credential managed-identity needs {' and '.join(missing)} to be set")
    headers = {"Secret": read_key("MSI_SECRET")}
    query = {"resource": resource}
    if client_id := client_id or os.environ.get("DEFAULT_IDENTITY_CLIENT_ID"):
        query["clientid"] = client_id

    def fetch() -> tuple[str, float]:
        try:
            response = httpx2.get(os.environ["MSI_ENDPOINT"], params=query, headers=headers, timeout=TIMEOUT)
            if not response.is_success:
                raise SignInFailed(f"MSI_ENDPOINT gave no token (HTTP {response.status_code})")
            return str(response.json()["access_token"]), lifetime
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError) as error:
            raise SignInFailed(f"MSI_ENDPOINT gave no token ({type(error).__name__})") from None

    return SignIn(fetch)
