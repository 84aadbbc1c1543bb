"""The backends that an attempt's tool calls run against."""
