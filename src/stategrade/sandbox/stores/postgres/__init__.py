"""Clone a PostgreSQL database for each attempt. Importing any module of this package imports psycopg."""
