"""The PostgreSQL store connects with TLS and a password, as a managed database requires."""

import os
from pathlib import Path

import pytest
import trustme

from postgreslab import Postgres
from suisha import App, StoreError
from tests.stores.helpers import NOW, store_of, update
from tests.support import free_port


@pytest.mark.slow
def test_large_calls_pass_and_a_wrong_password_is_named_but_not_shown(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "root.pem")
    with Postgres(free_port()) as server:
        [(folder,)] = server.ask("SHOW data_directory")
        server.ask("CREATE ROLE shop LOGIN SUPERUSER PASSWORD 'a/b'")
        settings = Path(folder, "postgresql.auto.conf")
        settings.write_text("ssl = on\nssl_cert_file = 'server.key'\n")
        key = Path(folder, "server.key")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
        key.chmod(0o600)
        os.chown(key, settings.stat().st_uid, -1)
        rules = "host all postgres samehost trust\nhostssl all shop samehost md5\n"
        Path(folder, "pg_hba.conf").write_text(rules)
        server.stop()
        server.start()

        def store(password):
            url = server.url.replace("postgres@", f"shop:{password}@")
            tls = f"sslmode=verify-full&sslrootcert={tmp_path / 'root.pem'}"
            return store_of(App(broker="local", store=f"{url}?{tls}"))

        right, ids = store("a%2Fb"), [f"{n}" for n in range(200)]
        right.write([update(id, detail=id * 20_000) for id in ids], [])
        assert [each.detail for each in right.read(ids, NOW)] == [id * 20_000 for id in ids]
        with pytest.raises(StoreError, match="password authentication failed") as refused:
            store("hunter2").workers()
        assert "hunter2" not in str(refused.value)
