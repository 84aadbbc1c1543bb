"""Find the region, the project and the credentials of Amazon Bedrock and Google's Vertex AI, as their SDKs do.

Their libraries are extras, so each is imported only when it is needed.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from stategrade.core.errors import BadInput
from stategrade.core.secrets import mask_log, remember_key
from stategrade.models.clients import Endpoint
from stategrade.models.sign_in import RENEWAL_MARGIN, SignIn, SignInFailed

_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_AWS_ADVICE = "set AWS_BEARER_TOKEN_BEDROCK, or configure AWS credentials, as with `aws sso login`"
_GOOGLE_ADVICE = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"


def _import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise BadInput(f"signing in needs `pip install 'stategrade[{extra}]'`") from None


def _read_name(environment: Mapping[str, str], *variables: str) -> str | None:
    """Return the first variable that is set. It becomes part of an address, so it must be a plain name."""
    for variable in variables:
        if value := environment.get(variable, "").strip():
            if not re.fullmatch(r"[a-z\d][a-z\d-]*" if "PROJECT" not in variable else r"\w[\w.:-]*", value, re.ASCII):
                raise BadInput(f"{variable} does not hold the name of a region or a project")
            return value
    return None


def _describe(error: Exception) -> str:
    return mask_log(f"{type(error).__name__}: {error}")


# Bedrock


def find_bedrock_url(environment: Mapping[str, str]) -> str:
    region = _find_aws_region(environment)
    return f"https://bedrock-runtime.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"


def _find_aws_region(environment: Mapping[str, str]) -> str:
    region = _read_name(environment, "AWS_REGION", "AWS_DEFAULT_REGION")
    if region is None:
        try:
            region = import_module("botocore.session").Session().get_config_variable("region")
        except ImportError:
            pass
        except Exception as error:
            raise BadInput(f"the AWS profile cannot be read: {_describe(error)}") from None
    if not region:
        raise BadInput("it needs a region; set AWS_REGION")
    return region


def connect_to_bedrock(endpoint: Endpoint) -> Endpoint:
    """Without a bearer token, sign each request with the credentials that AWS's own chain finds."""
    if endpoint.has_credentials:
        return endpoint
    in_address = re.search(r"bedrock-runtime(?:-fips)?\.([a-z]{2,4}-[a-z\d-]+)\.", urlsplit(endpoint.url).netloc)
    region = in_address[1] if in_address else _find_aws_region(os.environ)
    try:
        credentials = _import_extra("botocore.session", "bedrock").Session().get_credentials()
    except BadInput as problem:
        raise BadInput(f"it needs a key; {_AWS_ADVICE} ({problem})") from None
    except Exception as error:
        raise BadInput(f"it needs a key; {_AWS_ADVICE} ({_describe(error)})") from None
    if credentials is None:
        raise BadInput(f"it needs a key; {_AWS_ADVICE}")

    def sign(url: str, content: bytes | None) -> dict[str, str]:
        try:
            current = credentials.get_frozen_credentials()  # renews temporary ones
        except Exception as error:
            raise SignInFailed(f"AWS gave no credentials: {_describe(error)}") from None
        for secret in filter(None, (current.secret_key, current.token)):
            remember_key(secret)
        request = import_module("botocore.awsrequest").AWSRequest("POST", url, data=content)
        import_module("botocore.auth").SigV4Auth(current, "bedrock", region).add_auth(request)
        return dict(request.headers)

    return replace(endpoint, sign=sign, sign_in_advice=_AWS_ADVICE)


# Vertex AI


def find_vertex_url(environment: Mapping[str, str]) -> str:
    location = _find_location(environment)
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


def _find_location(environment: Mapping[str, str]) -> str:
    return _read_name(environment, "GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION") or "global"


def connect_to_vertex(endpoint: Endpoint) -> Endpoint:
    """Add the project and the location to the address. Without a token, use the application default credentials."""
    project = _read_name(os.environ, "GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
    if not endpoint.has_credentials:
        library = _import_extra("google.auth", "vertex")
        try:
            credentials, own_project = library.default(scopes=[_GOOGLE_SCOPE])
        except Exception as error:
            raise BadInput(f"it needs credentials; {_GOOGLE_ADVICE} ({_describe(error)})") from None
        quota_project = getattr(credentials, "quota_project_id", None)
        project = project or own_project or quota_project
        headers = {"x-goog-user-project": quota_project} if quota_project else {}
        endpoint = replace(endpoint, sign_in=_use_google(credentials), sign_in_advice=_GOOGLE_ADVICE, headers=headers)
    address = urlsplit(endpoint.url)
    if "/projects/" in address.path:
        return endpoint
    if not project:
        raise BadInput("it needs a project; set GOOGLE_CLOUD_PROJECT")
    path = f"{address.path}/v1/projects/{project}/locations/{_find_location(os.environ)}"
    return replace(endpoint, url=address._replace(path=path).geturl())


def _use_google(credentials: Any) -> SignIn:
    transport = _import_extra("google.auth.transport.requests", "vertex")

    def fetch() -> tuple[str, float]:
        try:
            credentials.refresh(transport.Request())
        except Exception as error:
            raise SignInFailed(f"Google gave no token: {_describe(error)}") from None
        if credentials.expiry is None:
            return str(credentials.token), 0
        lifetime = credentials.expiry.replace(tzinfo=UTC) - datetime.now(UTC)
        return str(credentials.token), lifetime.total_seconds() - RENEWAL_MARGIN

    return SignIn(fetch)
