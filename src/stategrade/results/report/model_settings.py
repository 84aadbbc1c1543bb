"""Work out and describe the reasoning effort, the sampling and the limits that each model ran with."""

from collections.abc import Iterable, Mapping

from stategrade.core.attempt import Attempt, SettingInForce
from stategrade.core.formatting import format_value
from stategrade.results.store.records import RunInfo

SettingsByRole = dict[str, dict[str, SettingInForce]]
SeenSetting = tuple[str, str, SettingInForce]  # with its role and its name

_ALWAYS_NAMED = ("reasoning_effort", "max_tokens", "temperature")


def collect_changed_settings(attempts: Iterable[Attempt]) -> set[SeenSetting]:
    """Return the settings that a model refused, or that its provider reported, during these attempts."""
    changed = (usage for attempt in attempts for usage in attempt.usage if usage.settings)
    return {(usage.role, name, setting) for usage in changed for name, setting in (usage.settings or {}).items()}


def find_settings_in_force(info: RunInfo, changed: Iterable[SeenSetting]) -> SettingsByRole:
    roles = [role for role in {**info.in_force, **info.settings} if not (role == "judge" and info.state_only)]
    in_force = {role: dict(info.in_force.get(role) or _read_given_settings(info.settings[role])) for role in roles}
    seen: dict[tuple[str, str], list[SettingInForce]] = {}
    for role, name, setting in sorted(changed, key=str):
        seen.setdefault((role, name), []).append(setting)
    for (role, name), settings in seen.items():
        if role in in_force:
            values = " or ".join(str(setting.value or "unknown") for setting in settings)
            in_force[role][name] = settings[0] if len(settings) == 1 else SettingInForce(values, "provider")
    return in_force


def _read_given_settings(stored: Mapping[str, object]) -> dict[str, SettingInForce]:
    """Return what is known of a run from an earlier release, which stored only the settings that the user gave."""
    return {
        name: SettingInForce(value, "user")
        if isinstance(value := stored.get(name), str | int | float)
        else SettingInForce("not recorded", "stategrade")
        for name in _ALWAYS_NAMED
    }


def describe_settings(in_force: SettingsByRole) -> list[str]:
    """Return a sentence for each role. Roles with equal settings share one."""
    roles_by_text: dict[str, list[str]] = {}
    for role, settings in in_force.items():
        text = ", ".join(_describe_setting(name, setting) for name, setting in settings.items())
        roles_by_text.setdefault(text, []).append(f"the {role}")
    return [f"Settings of {' and '.join(roles)}: {text}." for text, roles in roles_by_text.items()]


def _describe_setting(name: str, setting: SettingInForce) -> str:
    label = "reasoning effort" if name == "reasoning_effort" else name
    if setting.value is None:
        return f"{label} at the provider's default"
    value = setting.value if isinstance(setting.value, str) else format_value(setting.value)
    return f"{label} {value}" + (" (the provider's default)" if setting.chosen_by == "provider" else "")
