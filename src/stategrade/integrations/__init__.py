"""Connect stategrade to other projects. The engine never imports this package."""
