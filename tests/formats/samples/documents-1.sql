BEGIN TRANSACTION;
CREATE TABLE documents (
            kind TEXT NOT NULL, key TEXT NOT NULL, version TEXT NOT NULL, due REAL NOT NULL,
            ends REAL NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, key)
        );
INSERT INTO "documents" VALUES('schedule','hourly','1a0ee378bb75ca7f',1.76740360236926817897e+09,0.0,'{"job":"greet","queue":"default","body":"{\"id\":\"019b813f-d341-74f7-9200-a849e108e174\",\"type\":\"greet\",\"payload\":\"\",\"status\":\"queued\",\"retry_count\":0,\"caller\":\"mksamples.py:16\",\"created_at\":\"2026-01-03T00:26:42.369284Z\",\"updated_at\":\"2026-01-03T00:26:42.369284Z\",\"suisha\":{\"v\":2,\"needs\":[\"encrypted\"],\"sealed\":\"enc1:edaffff0:gAAAAABrM0vMKZLsfLuJfIYmnzESQ6YCpCbXMJjx-GpsTyFqxDcdAkK_cPSQRMvblJDxKVk5n_qwvnUTWXEUhqaUPUqKyQm2yMsHpBQBL4Pe24jDF5aNxiDGqfQs8iotj63lJbqNFGzKPRK_WrmdwsP311LGazM9CQ==\"}}","next":1767403602.3692682,"every":3600}');
CREATE INDEX documents_by_due ON documents (kind, due) WHERE due > 0;
CREATE INDEX documents_by_end ON documents (ends) WHERE ends > 0;
COMMIT;
PRAGMA user_version = 1;
