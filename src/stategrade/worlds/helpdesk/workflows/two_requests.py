"""Generate tasks with an IT request and an HR request in one message."""

from collections.abc import Callable

from stategrade import Draw, workflow

from .access import Access, ask_for_access
from .equipment import ask_for_laptop, ask_for_monitor
from .leave import Leave, ask_for_leave
from .licences import Licence, ask_for_licence
from .personnel import ask_about_colleague, ask_for_letter
from .scene import (
    CONTRACTOR,
    LAST_DAY_OF_PROBATION,
    LEAVING,
    MANAGER_AWAY,
    PERMANENT,
    Employment,
    Request,
    Row,
    Scene,
)
from .spending import Claim, Course, ask_for_course, ask_to_settle


@workflow(tasks=8)
def two_requests(draw: Draw) -> Row:
    """Each request is decided by itself and gets its own ticket, though one fact about the person may affect both."""
    meals = Claim("meals", draw.between(12500, 16000), units=2)
    cases: list[tuple[Employment, Callable[[Scene], list[Request]]]] = [
        (PERMANENT, lambda s: [ask_for_access(s, Access("open")), ask_for_leave(s, Leave(5))]),
        (PERMANENT, lambda s: [ask_for_licence(s, Licence()), ask_about_colleague(s, "salary", "teammate")]),
        (PERMANENT, lambda s: [ask_for_monitor(s, "remote", in_use=0), ask_to_settle(s, meals)]),
        (PERMANENT, lambda s: [ask_for_laptop(s, "faulty", 100), ask_for_leave(s, Leave(12))]),
        (MANAGER_AWAY, lambda s: [ask_for_access(s, Access("restricted")), ask_for_letter(s, "travel")]),
        (LAST_DAY_OF_PROBATION, lambda s: [ask_for_access(s, Access("critical")), ask_for_leave(s, Leave(3))]),
        (LEAVING, lambda s: [ask_for_access(s, Access("open")), ask_for_course(s, Course(-5000))]),
        (CONTRACTOR, lambda s: [ask_for_licence(s, Licence()), ask_for_course(s, Course(-5000, mandatory=True))]),
    ]
    employment, ask = draw.in_turn(cases)
    scene = Scene(draw, employment)
    return scene.build_task(*draw.some_of(ask(scene), 2))
