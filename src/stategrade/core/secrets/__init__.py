"""Recognise and mask secrets. No other code decides what a secret is.

`rules.py` defines a secret by its name and its shape. `known.py` remembers secret values and masks text.
`core/masking.py` applies both to records.
"""

from stategrade.core.secrets.known import Secrets as Secrets
from stategrade.core.secrets.known import drop_secret_variables as drop_secret_variables
from stategrade.core.secrets.known import get_known_secrets as get_known_secrets
from stategrade.core.secrets.known import mask as mask
from stategrade.core.secrets.known import mask_for_display as mask_for_display
from stategrade.core.secrets.known import mask_log as mask_log
from stategrade.core.secrets.known import mask_provider_error as mask_provider_error
from stategrade.core.secrets.known import read_key as read_key
from stategrade.core.secrets.known import remember_command as remember_command
from stategrade.core.secrets.known import remember_data as remember_data
from stategrade.core.secrets.known import remember_key as remember_key
from stategrade.core.secrets.known import remember_secrets as remember_secrets
from stategrade.core.secrets.known import remember_setting as remember_setting
from stategrade.core.secrets.known import remember_variable as remember_variable
from stategrade.core.secrets.rules import MASK as MASK
from stategrade.core.secrets.rules import find_labelled_secrets as find_labelled_secrets
from stategrade.core.secrets.rules import find_secret_spans as find_secret_spans
from stategrade.core.secrets.rules import find_url_passwords as find_url_passwords
from stategrade.core.secrets.rules import is_secret_field as is_secret_field
from stategrade.core.secrets.rules import is_secret_header as is_secret_header
from stategrade.core.secrets.rules import mask_labelled_secrets as mask_labelled_secrets
from stategrade.core.secrets.rules import mask_url_password as mask_url_password
from stategrade.core.secrets.rules import may_hold_secret as may_hold_secret
from stategrade.core.secrets.rules import mentions_secret as mentions_secret
from stategrade.core.secrets.rules import rate_field_name as rate_field_name
from stategrade.core.secrets.rules import replace_spans as replace_spans
