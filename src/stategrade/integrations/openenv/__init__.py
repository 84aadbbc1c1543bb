"""Serve any suite as an OpenEnv environment. Only the `app` module imports the `openenv` package."""
