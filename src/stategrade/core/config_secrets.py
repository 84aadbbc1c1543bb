"""Learns the secrets in the configuration files that a tool or an agent may load for itself."""

import os
from collections import ChainMap
from pathlib import Path

from stategrade.core.config_files import find_config_files, is_dotenv, read_config
from stategrade.core.config_values import assignments, expanded, settings
from stategrade.core.secrets import may_hold_secret, remember_setting, remember_variable


def remember_config_secrets(*folders: Path) -> None:
    """Remember the secrets in the files that code in these folders may read."""
    files, environment = find_config_files(folders), os.environ.copy()
    variables: dict[str, str] = {}
    for file in filter(is_dotenv, files):
        for name, value in assignments(read_config(file)):
            # Libraries differ in whether they expand a value, and in whether the file or the environment wins.
            file_first = expanded(value, ChainMap(variables, environment))
            for reading in {value, file_first, expanded(value, ChainMap(environment, variables))}:
                remember_variable(name, reading)
            variables[name] = file_first
    for file in files:
        if not is_dotenv(file) and may_hold_secret(text := read_config(file)):
            for name, value in settings(text, file.suffix):
                for reading in {value, expanded(value, ChainMap(environment, variables))}:
                    remember_setting(name, reading)
