"""The bundled suites, a folder each."""
