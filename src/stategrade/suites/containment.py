"""Decide whether a suite is contained, and read its `allow` key."""

from collections.abc import Sequence

from stategrade.core.io.yaml_files import YamlDocument
from stategrade.sandbox.containment.addresses import Endpoint, parse_endpoints
from stategrade.sandbox.containment.enclosure import Containment
from stategrade.sandbox.services.config import ServiceConfig
from stategrade.sandbox.stores.base import Store
from stategrade.suites.config import SuiteFormat
from stategrade.suites.python_data import PythonDocument
from stategrade.suites.variables import Variables


def read_containment(
    document: YamlDocument, suite: SuiteFormat, store: Store, services: Sequence[ServiceConfig], *, has_processes: bool
) -> Containment | None:
    """Return the suite's containment, or None if it has none."""
    # The users of another format have no suite.yaml to add `allow` to, so the format has to ask for containment.
    is_declared = bool({"app", "services", "allow"} & suite.model_fields_set)
    if isinstance(document, PythonDocument) and not is_declared:
        return None
    if "*" in suite.allow:
        if service := next((service for service in services if service.url), None):
            problem = 'with `allow: ["*"]` nothing is redirected, so the real service would be reached; remove one'
            raise document.make_error(("services", service.name, "url"), problem)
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
    backends = [own.reached for own in store.by_name.values() if own.reached is not None]
    return Containment(allowed, services, has_processes, backends, is_declared)
