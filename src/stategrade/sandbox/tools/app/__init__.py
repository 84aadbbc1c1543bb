"""Start a suite's web application, and turn its HTTP API into tools."""
