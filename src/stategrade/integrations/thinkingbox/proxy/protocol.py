"""The requests of the session proxy's protocol, and how one is refused."""

from http import HTTPStatus
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

T = TypeVar("T", bound=BaseModel)


class Refused(Exception):
    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status


class OfSession(BaseModel):
    session_id: str


class Creation(OfSession):
    server_config: dict[str, dict[str, Any]]  # each server's initial state
    available_tools: list[str]
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 120.0  # seconds, for each call
    always_json_output: bool = False
    geteffects_proxy_info: bool = False


class Info(OfSession):
    update: dict[str, Any] = {}


class Call(OfSession):
    tool_name: str
    arguments: dict[str, Any]


class ServerCall(BaseModel):
    """The arguments with which a test's fixture reaches a tool that the agent is not offered."""

    server_name: str
    tool_name: str
    arguments: dict[str, Any]


class Collection(BaseModel):
    inactivity_minutes: float


def read(shape: type[T], value: Any) -> T:
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
    raise Refused(f"Invalid input: {'.'.join(map(str, problem['loc'])) or 'the request'}: {problem['msg']}")
