"""The store in PostgreSQL. Importing `store.py` or `url.py` does not load psycopg."""
