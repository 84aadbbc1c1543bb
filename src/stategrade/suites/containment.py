"""Decide whether a suite is contained, and read its `allow` key."""

from collections.abc import Sequence

from stategrade.core.io.yaml_files import YamlDocument
from stategrade.sandbox.containment.addresses import Endpoint, parse_endpoints
from stategrade.sandbox.containment.enclosure import Containment
from stategrade.sandbox.services.config import ServiceConfig
from stategrade.suites.config import SuiteFormat
from stategrade.suites.variables import Variables


def read_containment(
    document: YamlDocument, suite: SuiteFormat, services: Sequence[ServiceConfig], *, has_processes: bool
) -> Containment | None:
    """Return the suite's containment, or None if it has none."""
    is_contained = bool({"app", "services", "allow"} & suite.model_fields_set)
    if not is_contained:
        return None
    owners: dict[Endpoint, str] = {}
    for service in services:
        for endpoint in parse_endpoints(service.url) if service.url else ():
            if (owner := owners.setdefault(endpoint, service.name)) != service.name:
                problem = f"the service {owner} is at {endpoint} too; make them one service"
                raise document.make_error(("services", service.name, "url"), problem)
    allowed = []
    for position, entry in enumerate(suite.allow):
        try:
            endpoints = parse_endpoints(Variables().expand(str(entry)))
        except ValueError as error:
            raise document.make_error(("allow", position), str(error)) from None
        if taken := next((endpoint for endpoint in endpoints if endpoint in owners), None):
            problem = f"{taken} leads to the stand-in for {owners[taken]}; remove this, or that service's `url`"
            raise document.make_error(("allow", position), problem)
        allowed += endpoints
    return Containment(allowed, services, has_processes)
