import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stategrade.core.masking import mask_value
from stategrade.core.secrets import drop_secret_variables, find_url_passwords, mask, mask_log, remember_secrets

RANDOM = "MadeUp7x" * 4
UUID, COMMIT = "3f2b8c1e-9d4a-4e6b-8a7c-1b2c3d4e5f60", "9fceb02d0ae598e95dc970b74767f19372d61af8"


@pytest.mark.parametrize(
    "text",
    [
        *(prefix + RANDOM for prefix in ("sk-proj-", "sk_live_", "ghp_", "xoxb-", "AIza", "$2b$12$", "Bearer ")),
        f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{RANDOM}",
        f"-----BEGIN RSA {'PRIVATE'} KEY-----\n{RANDOM}\n{RANDOM}\n-----END RSA PRIVATE KEY-----",
        "redis://:MadeUp@cache:6379/0",
        f"https://pay.invalid/void?key={RANDOM}&id=7",
        "{'X-Api-Key': 'MadeUp'}",
        "update users set password = 'MadeUp' where id = 1",
        "Your new password is **MadeUp7**.",
        "host=db password=MadeUp user=me",
        f"AccountName=x;AccountKey={RANDOM}==;EndpointSuffix=core",
        f"https://hooks.slack.com/services/T01/B02/{RANDOM}",
        f"https://discord.com/api/webhooks/1234/{RANDOM}",
        f"https://{RANDOM}@o1.sentry.invalid/12",
        "postgresql://app:ab/MadeUp#9?x@db/x",
        "postgresql://app:12/a@MadeUp@db/x",
        "https://app:/MadeUp@db",
        "[(b'host', b'x'), (b'x-api-key', b'MadeUp')]",
        "[('Ocp-Apim-Subscription-Key', 'MadeUp7xMadeUp7x')]",
        "{b'x-api-key': b'MadeUp'}",
        "sk-MadeUp7xMadeUp7x-blue-2024",
        f"/services/T01/B02/{RANDOM}",
        f"/bot123:{RANDOM}/sendMessage",
        f"https://shop.invalid/reset/{RANDOM}",
        f"https://shop.invalid/accounts/confirm-email/MQ/{RANDOM}/",
        "<Login><Password>MadeUp</Password></Login>",
        '<wsse:Password Type="text"><![CDATA[MadeUp]]></wsse:Password>',
    ],
)
def test_a_secret_is_known_by_its_shape(text):
    assert "MadeUp" not in mask(f"before {text} after")
    assert mask(f"before {text} after").endswith(" after")


@pytest.mark.parametrize("name", ["DB_PW", "API_KEY_2", "PGPASSWORD", "stripeSecretKey", "GITHUB_TOKEN", "SMTP_PASS"])
def test_a_variable_is_masked_in_its_usual_encodings(monkeypatch, name):
    monkeypatch.setenv(name, value := 'p@ss/w"rd é9')
    basic = base64.b64encode(f"me:{value}".encode()).decode()
    for spelt in (value, quote(value, ""), json.dumps(value)[1:-1], base64.b64encode(value.encode()).decode()):
        assert mask(f"got {spelt}").rstrip("=") == "got ***"
    assert mask(f"Basic {basic}") == "Basic ***"
    assert not drop_secret_variables({name: value})


def test_ordinary_values_stay(monkeypatch):
    variables = {"MAX_TOKENS": "4096", "SORT_KEY": "created_at", "KEYBOARD": "dvorak-2", "PWD": "/home/ann/shop1"}
    paths = {"API_KEY_FILE": "/run/keys/api1", "GOOGLE_APPLICATION_CREDENTIALS": "/etc/gcp1.json", "USE_AUTH": "true"}
    variables |= {"S3_KEY": "invoices/2024/a1.pdf", "UPLOAD_KEY": f"in/{UUID}.csv", "REDIS_KEY": "orders:2024"}
    for name, value in (variables | paths).items():
        monkeypatch.setenv(name, value)
    record = {
        "id": UUID,
        "order": "ORD-2026-000123",
        "charge": "ch_3MmlLrLkdIwHu7ix0snN0B15",
        "commit": COMMIT,
        "paths": [f"/orders/confirm/{UUID}", "/verify/ch_3MmlLrLkdIwHu7ix0snN0B15", f"/services/{RANDOM}"],
        "preset": f"/presets/{UUID}",
        "page": "https://shop.invalid/password/how-to-choose-one-in-2026",
        "xml": f"<Pay><MsgId>{RANDOM}</MsgId><Key>invoice-7</Key></Pay>",
        "idempotency_key": UUID,
        "sort_key": "a1b2c3d4e5f6g7",
        "key": "PROJ-1234567890",
        "next_page_token": RANDOM,
        "input_tokens": 4096,
        "token_count": 812,
        "token": "USDC",
        "password_changed_at": "2026-03-02T09:00:00Z",
        "has_password": 1,
        "api_key_id": UUID,
        "boarding_pass": "BP-12345",
        "skus": ["sk-1234", "sk-1042-blue-large-2024", "sk-Phone-128GB-Black-v2"],
        "links": ["http://shop:8080/users/ann@example.com/x", "http://[::1]:80/@ann", "https://ann@example.com/1"],
        "database": "postgresql://db:5432/shop?user=ann@server",
        "columns": ["password", "address1"],
        "password": None,
        "schema": {"password": {"type": "string", "description": "The new one."}},
        "text": "Your password is incorrect. Password: must be long. A bearer instrument, Basic economy, **** 4242.",
        "log": " ".join(f"{name}={value}" for name, value in (variables | paths).items()),
    }
    assert mask_value(record) == record
    assert mask_log(json.dumps(record)) == json.dumps(record)
    assert drop_secret_variables(variables) == variables


def test_fields_are_masked_at_any_depth_and_json_keeps_its_layout():
    cell = '{"n": 1.10,  "db": {"password": "a\\"b", "pin": 4821}, "s": {"name": "pw", "value": "t0"}}'
    assert mask_value({"said": "It is 4821-x or hunter2!", "config": cell, "new_password": "hunter2"}) == {
        "said": "It is 4821-x or ***[4]!",
        "config": '{"n": 1.10,  "db": {"password": "***", "pin": "***[2]"}, "s": {"name": "pw", "value": "***[3]"}}',
        "new_password": "***[4]",
    }


def test_a_header_as_a_pair_is_masked():
    assert mask_value({"headers": [["x-api-key", "MadeUp7x"]]}) == {"headers": [["x-api-key", "***"]]}


@pytest.mark.parametrize("value", ["wJalrXUtnFEMI/K7MDENG/bPxRfiCY", "my-secret-2024"])
def test_a_key_is_masked_where_an_object_might_be_named(monkeypatch, value):
    monkeypatch.setenv("S3_KEY", value)
    assert mask(value) == "***"


def test_a_variable_is_no_literal_password():
    assert not any(find_url_passwords("a: 'pg://me:${PW}@db/x?password=${PW}'\nb: [PGPASSWORD=$PW]"))
    assert list(find_url_passwords("pg://me:a/b#c@${HOST}/x?sslpassword=${A}d")) == ["a/b#c", "${A}d"]


def test_each_of_many_values_is_found():
    remember_secrets(values := [f"made_up_{n:05}" for n in range(500)])
    assert mask(",".join(values)) == ",".join(["***"] * 500)


PIECES = st.lists(st.sampled_from([*'"\\\n*:, é', "password=", "Bearer ", RANDOM, "12345678", "://a:b@"])).map("".join)
NAMES = st.sampled_from(["password", "token", "note"])


@given(
    st.recursive(
        PIECES | st.just(12345678), lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner), max_leaves=8
    )
)
@pytest.mark.slow
def test_masked_json_is_json(value):
    assert len(json.loads(mask_value(json.dumps([value, {"password": "12345678"}])))) == 2
