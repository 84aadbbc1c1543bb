"""Recognise and mask secrets. No other code decides what a secret is.

`rules.py` defines a secret by its name and its shape. `known.py` remembers secret values and masks text.
`core/masking.py` applies both to records.
"""

from stategrade.core.secrets.known import Secrets as Secrets
from stategrade.core.secrets.known import is_secret_variable as is_secret_variable
from stategrade.core.secrets.known import known_secrets as known_secrets
from stategrade.core.secrets.known import mask as mask
from stategrade.core.secrets.known import mask_log as mask_log
from stategrade.core.secrets.known import mask_provider_error as mask_provider_error
from stategrade.core.secrets.known import public_name as public_name
from stategrade.core.secrets.known import read_key as read_key
from stategrade.core.secrets.known import remember as remember
from stategrade.core.secrets.known import remember_command as remember_command
from stategrade.core.secrets.known import remember_data as remember_data
from stategrade.core.secrets.known import remember_key as remember_key
from stategrade.core.secrets.known import remember_setting as remember_setting
from stategrade.core.secrets.known import remember_variable as remember_variable
from stategrade.core.secrets.rules import MASK as MASK
from stategrade.core.secrets.rules import field_certainty as field_certainty
from stategrade.core.secrets.rules import is_secret_field as is_secret_field
from stategrade.core.secrets.rules import is_secret_header as is_secret_header
from stategrade.core.secrets.rules import labelled_secrets as labelled_secrets
from stategrade.core.secrets.rules import marks_secret as marks_secret
from stategrade.core.secrets.rules import may_hold_secret as may_hold_secret
from stategrade.core.secrets.rules import replace_spans as replace_spans
from stategrade.core.secrets.rules import shaped_spans as shaped_spans
from stategrade.core.secrets.rules import url_passwords as url_passwords
from stategrade.core.secrets.rules import without_labelled_secrets as without_labelled_secrets
from stategrade.core.secrets.rules import without_password as without_password
