"""Build requests and parse replies. There is one module for each wire format."""
