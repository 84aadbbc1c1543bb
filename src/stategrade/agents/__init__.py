"""The built-in agents. Each is an async function of an Episode."""
