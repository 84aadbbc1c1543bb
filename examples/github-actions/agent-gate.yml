# The tutorial's gate on every pull request. It belongs in .github/workflows/.
name: Agent gate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    services:
      postgres:
        image: postgres:16
        env:
          POSTGRES_DB: shop
          POSTGRES_PASSWORD: only-for-this-job
        ports: ["5432:5432"]
        options: --health-cmd "pg_isready -h 127.0.0.1" --health-interval 2s --health-retries 30
    env:
      DATABASE_URL: postgresql://postgres:only-for-this-job@127.0.0.1:5432/shop
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - name: Install
        run: |
          pip install './vendor/stategrade[postgres]'  # wherever you keep your copy
          npm install
      - name: Fill the database
        run: psql "$DATABASE_URL" --set ON_ERROR_STOP=1 --file schema.sql
      - name: Run the agent
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: stategrade run evals --agent python:agent:run -k 20 --out gate.run
      - name: Gate
        if: ${{ !cancelled() && hashFiles('gate.run') != '' }}
        run: stategrade report gate.run --require 'each:pass@1>=0.95' --markdown "$GITHUB_STEP_SUMMARY"
      - name: Keep the attempts
        if: ${{ !cancelled() && hashFiles('gate.run') != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: agent-run
          path: gate.run
