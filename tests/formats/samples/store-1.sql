BEGIN TRANSACTION;
CREATE TABLE attempts (
            id TEXT NOT NULL, began INTEGER NOT NULL, attempt TEXT NOT NULL, PRIMARY KEY (id, began)
        );
INSERT INTO "attempts" VALUES('019b813f-ca00-78ae-9c2f-05775b9f84b6',1767400000069450,'{"number":1,"began":1767400000.0694506,"worker":"worker-1:27869:861370","ended":1767400000.0695138,"outcome":"success"}');
INSERT INTO "attempts" VALUES('019b813f-ca23-76cf-835d-20cc316790c1',1767400000070602,'{"number":1,"began":1767400000.0706022,"worker":"worker-1:27869:861370","ended":1767400000.0706794,"outcome":"failed","error":"ZeroDivisionError: division by zero","traceback":"Traceback (most recent call last):\n  File \"shop.py\", line 6, in greet\n    return 1 / (len(name) - 2) / 3\n           ~~^~~~~~~~~~~~~~~~~\nZeroDivisionError: division by zero\n"}');
CREATE TABLE board (
            entry TEXT PRIMARY KEY, serial INTEGER NOT NULL UNIQUE, ends REAL NOT NULL
        );
INSERT INTO "board" VALUES('pause:emails',1767400002086044,4.92100000208604431133e+09);
CREATE TABLE buckets (
            bucket TEXT PRIMARY KEY, life INTEGER NOT NULL, size INTEGER NOT NULL
        ) WITHOUT ROWID;
INSERT INTO "buckets" VALUES('["failed","default","greet"]',1209600,1);
INSERT INTO "buckets" VALUES('["success","default","greet"]',86400,1);
CREATE TABLE counters (
            key TEXT NOT NULL, field TEXT NOT NULL, count INTEGER NOT NULL, ends REAL NOT NULL,
            PRIMARY KEY (key, field)
        ) WITHOUT ROWID;
INSERT INTO "counters" VALUES('3600:8182','1767398400 failed default',1,1.76809120013644909853e+09);
INSERT INTO "counters" VALUES('3600:8182','1767398400 running default',0,1.76809120013644909853e+09);
INSERT INTO "counters" VALUES('3600:8182','1767398400 runs default',2,1.76809120013644909853e+09);
INSERT INTO "counters" VALUES('3600:8182','1767398400 success default',1,1.76809120013644909853e+09);
INSERT INTO "counters" VALUES('3600:8182','1767398400 waiting default',70,1.76809120013644909853e+09);
INSERT INTO "counters" VALUES('60:490944','1767399960 failed default',1,1.76809120013644909853e+09);
INSERT INTO "counters" VALUES('60:490944','1767399960 running default',0,1.76809120013644909853e+09);
INSERT INTO "counters" VALUES('60:490944','1767399960 runs default',2,1.76809120013644909853e+09);
INSERT INTO "counters" VALUES('60:490944','1767399960 success default',1,1.76809120013644909853e+09);
INSERT INTO "counters" VALUES('60:490944','1767399960 waiting default',70,1.76809120013644909853e+09);
CREATE TABLE marks (key TEXT PRIMARY KEY, value REAL NOT NULL, ends REAL NOT NULL);
CREATE TABLE permits (
            key TEXT NOT NULL, owner TEXT NOT NULL, ends REAL NOT NULL, PRIMARY KEY (key, owner)
        ) WITHOUT ROWID;
INSERT INTO "permits" VALUES('once:e3d39a68377e1dc09a48b07694bbd397','',4.60564000006991767881e+09);
CREATE TABLE records (
            id TEXT PRIMARY KEY, bucket TEXT NOT NULL, rank INTEGER NOT NULL,
            time INTEGER NOT NULL, head TEXT NOT NULL, detail TEXT NOT NULL
        );
INSERT INTO "records" VALUES('019b813f-ca00-78ae-9c2f-05775b9f84b6','["success","default","greet"]',1125899906842624,1767400000070191,'{"created":1767400000.0006583,"arguments":"{\"name\":\"ann\"}","caller":"shop.py:7"}','{"progress":[0.5,"half"],"result":"0.3333333333333333"}');
INSERT INTO "records" VALUES('019b813f-ca23-76cf-835d-20cc316790c1','["failed","default","greet"]',16777214,1767400000072337,'{"created":1767400000.0357144,"arguments":"{\"name\":\"bo\"}","caller":"shop.py:7"}','{"progress":[0.5,"half"],"error":"ZeroDivisionError: division by zero"}');
CREATE TABLE workers (id TEXT PRIMARY KEY, description TEXT NOT NULL, ends REAL NOT NULL);
CREATE INDEX records_by_bucket ON records (bucket, time, id);
CREATE INDEX counters_by_end ON counters (ends);
CREATE INDEX permits_by_end ON permits (ends);
CREATE INDEX marks_by_end ON marks (ends);
CREATE INDEX board_by_end ON board (ends);
COMMIT;
PRAGMA user_version = 1;
