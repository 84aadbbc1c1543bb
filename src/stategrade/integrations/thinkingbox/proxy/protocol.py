"""Define the requests of the session proxy's protocol."""

from http import HTTPStatus
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

T = TypeVar("T", bound=BaseModel)


class ProxyError(Exception):
    """This class ends a request with an HTTP error status, and a message that is sent to the client."""

    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status


class SessionRequest(BaseModel):
    session_id: str


class CreateRequest(SessionRequest):
    server_config: dict[str, dict[str, Any]]  # each server's initial state
    available_tools: list[str]
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 120.0  # seconds, for each call
    always_json_output: bool = False
    geteffects_proxy_info: bool = False


class InfoRequest(SessionRequest):
    update: dict[str, Any] = {}


class CallRequest(SessionRequest):
    tool_name: str
    arguments: dict[str, Any]


class ServerCall(BaseModel):
    """This class holds the arguments with which a fixture calls a tool that the agent is not offered."""

    server_name: str
    tool_name: str
    arguments: dict[str, Any]


class CollectRequest(BaseModel):
    inactivity_minutes: float


def parse_request(model: type[T], value: Any) -> T:
    """Validate a request. Raise `ProxyError` naming the first problem."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
    raise ProxyError(f"Invalid input: {'.'.join(map(str, problem['loc'])) or 'the request'}: {problem['msg']}")
