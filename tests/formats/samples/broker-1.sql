BEGIN TRANSACTION;
CREATE TABLE bodies (seq INTEGER PRIMARY KEY, body TEXT NOT NULL, attributes BLOB);
INSERT INTO "bodies" VALUES(1,'{"id":"019b813f-ca00-7684-985b-a17980b957fd","type":"greet","payload":"{\"name\":\"in flight\"}","status":"queued","retry_count":0,"caller":"shop/views.py:42","created_at":"2026-01-03T00:26:40Z","updated_at":"2026-01-03T00:26:40Z"}',NULL);
INSERT INTO "bodies" VALUES(2,'{"id":"019b813f-ca00-73f3-a755-0370877ab99c","type":"greet","payload":"{\"name\":\"ready\"}","status":"queued","retry_count":0,"caller":"shop/views.py:42","created_at":"2026-01-03T00:26:40Z","updated_at":"2026-01-03T00:26:40Z"}',NULL);
INSERT INTO "bodies" VALUES(3,'{"id":"019b813f-ca00-750a-a7e2-76478e604299","type":"greet","payload":"{\"name\":\"delayed\"}","status":"queued","retry_count":0,"caller":"shop/views.py:42","created_at":"2026-01-03T00:26:40Z","updated_at":"2026-01-03T00:26:40Z","suisha":{"v":1,"due":"2026-01-03T00:27:40Z"}}',NULL);
INSERT INTO "bodies" VALUES(4,'first',X'81A5627974657392A642696E617279C401FF');
INSERT INTO "bodies" VALUES(5,'second',NULL);
CREATE TABLE dedups (
            queue TEXT NOT NULL, dedup TEXT NOT NULL, id TEXT NOT NULL, expires_at REAL NOT NULL,
            PRIMARY KEY (queue, dedup)
        ) WITHOUT ROWID;
INSERT INTO "dedups" VALUES('ledger.fifo','1','f70f69cd-5f67-4100-9942-454371aec4e4',1767400300.0);
INSERT INTO "dedups" VALUES('ledger.fifo','2','38386832-0422-48b8-9ec0-59be77538d5a',1767400300.0);
CREATE TABLE messages (
            seq INTEGER PRIMARY KEY, queue TEXT NOT NULL, id TEXT NOT NULL,
            group_id TEXT, dedup TEXT, lane TEXT, head INTEGER NOT NULL,
            sent_at REAL NOT NULL, visible_at REAL NOT NULL,
            receives INTEGER NOT NULL DEFAULT 0, received_at REAL, token TEXT, source TEXT
        );
INSERT INTO "messages" VALUES(1,'default','26a107eb-2527-4329-9987-44c8c02791a8',NULL,NULL,NULL,1,1767400000.0,1767400030.0,1,1767400000.0,'7f9b8bd28126175c',NULL);
INSERT INTO "messages" VALUES(2,'default','38d5b2c4-868c-40fe-a00f-791bb47946cd',NULL,NULL,NULL,1,1767400000.0,1767400000.0,0,NULL,NULL,NULL);
INSERT INTO "messages" VALUES(3,'default','ee4166a7-07d4-4109-b45a-61619cf115ac',NULL,NULL,NULL,1,1767400000.0,1767400060.0,0,NULL,NULL,NULL);
INSERT INTO "messages" VALUES(4,'ledger.fifo','f70f69cd-5f67-4100-9942-454371aec4e4','g','1','g',1,1767400000.0,1767400000.0,0,NULL,NULL,NULL);
INSERT INTO "messages" VALUES(5,'ledger.fifo','38386832-0422-48b8-9ec0-59be77538d5a','g','2','g',0,1767400000.0,1767400000.0,0,NULL,NULL,NULL);
CREATE TABLE queues (
            name TEXT PRIMARY KEY, visibility INTEGER NOT NULL, retention INTEGER NOT NULL,
            max_bytes INTEGER NOT NULL, dead_letters TEXT, max_receives INTEGER
        ) WITHOUT ROWID;
INSERT INTO "queues" VALUES('default',30,345600,1048576,'default-dead',100);
INSERT INTO "queues" VALUES('ledger.fifo',30,345600,1048576,'ledger-dead.fifo',100);
CREATE INDEX heads ON messages (queue, visible_at) WHERE head;
CREATE INDEX lanes ON messages (queue, lane) WHERE lane IS NOT NULL;
CREATE INDEX dedups_by_expiry ON dedups (expires_at);
COMMIT;
PRAGMA user_version = 1;
