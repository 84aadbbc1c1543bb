"""Any suite as an OpenEnv environment. Only `app` imports the `openenv` package."""
