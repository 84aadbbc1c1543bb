from importlib.util import find_spec

import pytest
from release.surface import PARTS, listed

NEEDS_OPENENV = [pytest.mark.service, pytest.mark.skipif(not find_spec("openenv"), reason="it needs the openenv extra")]


@pytest.mark.parametrize("part", [pytest.param(part, marks=NEEDS_OPENENV * ("openenv" in part)) for part in PARTS])
def test_the_public_surface_is_the_listed_one(part):
    promised, now = listed(part), set(PARTS[part]())

    assert sorted(promised - now) == [], "removing or changing these would break programs"
    assert sorted(now - promised) == [], "hide these, or list them for ever with: python tests/release/surface.py"
