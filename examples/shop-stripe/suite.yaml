database: ${SHOP_DATABASE_URL}
app:
  command: [node, server.js]
  env:
    DATABASE_URL: "{database_url}"
    PORT: "{port}"
    STRIPE_KEY: sk_test_not_a_real_key
    STRIPE_HOST: "{stripe_host}"
    STRIPE_PORT: "{stripe_port}"
    STRIPE_PROTOCOL: http
  openapi: openapi.yaml
services:
  stripe:
    replies:
      POST /v1/refunds:
        # The first is carried out, but its answer comes after the SDK has timed out.
        - {delay: 60, json: {id: "re_{n}", object: refund, status: succeeded}}
        - {json: {id: "re_{n}", object: refund, status: succeeded}}
checks: checks.py
