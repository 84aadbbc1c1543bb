import uuid

import pytest

from stategrade.core.io.config_files import remember_config_secrets
from stategrade.core.secrets import mask, mask_log
from stategrade.sandbox.source.guard import find_mentions
from stategrade.sandbox.source.names import FileNames


@pytest.fixture
def secret():
    return f"Mu7{uuid.uuid4().hex[:16]}"  # the process never forgets one


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("../../.env", "CRM_API_KEY=@@"),
        (".env", "BASE=@@\nZ_TOKEN=${BASE}"),
        (".env", "BASE=@@\nNEXT=$BASE\nZ_TOKEN=${UNSET_HERE:-x}\nY_TOKEN=$NEXT"),
        (".env", "Z_TOKEN=${UNSET_HERE:-@@}"),
        (".env", 'NOTE="never closed\nZ_TOKEN="@@"'),
        (".env", "ALERT_WEBHOOK_URL=https://chat.invalid/in/@@"),
        (".env", "QUEUE=Endpoint=sb://q.invalid/;SasKey=@@;Retries=3"),
        ("config.yaml", "a: !own {b: [1]}\ncrm:\n  api_keys:\n    - @@"),
        ("config.yaml", "base: &base @@\nstripe_key: *base"),
        ("config.yaml", "{% if x %}\napi_key: @@\n{% endif %}"),
        ("config/app.json", '{"crm": {"key": "@@"}}'),
        ("app.jsonc", '{\n  // ours\n  "apiKey": "@@",\n}'),
        ("app.ini", "[db]\npassword = @@"),
        (".streamlit/secrets.toml", 'db = {url = "mysql://me:@@@db/x"}'),
    ],
)
def test_a_secret_in_a_file_is_masked_without_its_label(tmp_path, secret, name, text):
    (file := tmp_path / "a/b" / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text.replace("@@", secret, 1))
    assert mask(f"got {secret}") != "got ***"
    remember_config_secrets(tmp_path / "a/b")
    assert mask(f"got {secret}") == "got ***"


def test_data_and_samples_are_not_secrets(tmp_path, secret):
    ids = ["PROJ-1234567890", str(uuid.uuid4()), "Forgot your password?", "invoices/2024/a1.pdf"]
    names = ["key", "row_key", "forgot_password", "s3_key"]
    (tmp_path / "seed.yaml").write_text("\n".join(f"{name}: {value}" for name, value in zip(names, ids, strict=True)))
    (tmp_path / ".env.example").write_text(f"API_KEY={secret}")
    remember_config_secrets(tmp_path)
    assert [mask_log(value) for value in [*ids, secret]] == [*ids, secret]


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("{}={}\r\n", "utf-16"),
        ("{}={}\n", "utf-8-sig"),
        ("{}={}\r", "utf-8"),
        ('export\t{}="{}" # ours\r\n', "utf-8"),
        ("  {} = '{}'\n", "utf-8"),
        ("{}={}\t# ours\n", "utf-8"),
    ],
)
def test_a_dotenv_file_reads_the_same_however_it_is_saved(tmp_path, secret, line, encoding):
    (source := tmp_path / "shop.db").touch()
    variables = {"CRM_TOKEN": secret, "DB": "shop.db"}
    (tmp_path / ".env").write_bytes("".join(line.format(*pair) for pair in variables.items()).encode(encoding))
    remember_config_secrets(tmp_path)
    (mention,) = find_mentions(FileNames(source, []), [tmp_path])
    assert (mask(secret), mention.line, mention.variables) == ("***", 2, variables)
