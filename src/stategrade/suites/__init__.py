"""Suites written as a folder with a suite.yaml."""
