"""Use a MySQL or MariaDB database as a suite's store."""
