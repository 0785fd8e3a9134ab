-- Version 1 of the PostgreSQL store. ../protocol.py gives the meaning of each operation, and
-- docs/formats.md that of the tables. Databases keep these functions, so once this file is
-- released, a change to one belongs in the next version's file.
--
-- A parameter begins with an underscore, to tell it from a column. A list is a JSON array, and its
-- items are laid out as the structs in protocol.py are. A function may return NULL for no items.
--
-- A connection keeps a function's plans, which it may have made while the tables were empty. So
-- each index is defined such that only the statements that it is meant for can use it.

CREATE TABLE store_version (version integer NOT NULL);
INSERT INTO store_version VALUES (1);

CREATE TABLE records (
    rank bigint NOT NULL,
    time bigint NOT NULL,
    app text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    bucket text COLLATE "C" NOT NULL,
    head text NOT NULL,
    detail text NOT NULL,
    attempts jsonb NOT NULL,
    PRIMARY KEY (id, app)
) WITH (autovacuum_vacuum_scale_factor = 0.1);
CREATE INDEX records_by_bucket ON records (bucket, app, time, id) WHERE bucket IS NOT NULL;

CREATE TABLE buckets (
    app text COLLATE "C" NOT NULL,
    bucket text COLLATE "C" NOT NULL,
    life bigint NOT NULL,
    size bigint NOT NULL,
    PRIMARY KEY (app, bucket)
) WITH (fillfactor = 50);

CREATE TABLE counters (
    id bytea PRIMARY KEY,
    key_id bytea NOT NULL,
    app text NOT NULL,
    key text NOT NULL,
    field text NOT NULL,
    count bigint NOT NULL,
    ends float8 NOT NULL
) WITH (fillfactor = 80);
CREATE INDEX counters_by_key ON counters (key_id);
CREATE INDEX counters_by_end ON counters (ceil(ends));

CREATE TABLE workers (
    app text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    description text NOT NULL,
    ends float8 NOT NULL,
    PRIMARY KEY (app, id)
) WITH (fillfactor = 50);

CREATE TABLE permits (
    id bytea PRIMARY KEY,
    key_id bytea NOT NULL,
    app text NOT NULL,
    key text NOT NULL,
    owner text NOT NULL,
    ends float8 NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX permits_by_key ON permits (key_id, ends) WHERE key_id IS NOT NULL;
CREATE INDEX permits_by_end ON permits (ceil(ends));

CREATE TABLE permit_counts (key_id bytea PRIMARY KEY, count bigint NOT NULL) WITH (fillfactor = 50);

CREATE TABLE marks (
    id bytea PRIMARY KEY,
    app text NOT NULL,
    key text NOT NULL,
    value float8 NOT NULL,
    ends float8 NOT NULL
);
CREATE INDEX marks_by_end ON marks (ceil(ends));

CREATE TABLE board (
    id bytea PRIMARY KEY,
    app text COLLATE "C" NOT NULL,
    entry text NOT NULL,
    serial bigint NOT NULL,
    ends float8 NOT NULL
);
CREATE INDEX board_by_serial ON board (app, serial);
CREATE INDEX board_by_end ON board (ceil(ends));

-- Every transaction calls this first. Its settings end with the transaction.
CREATE FUNCTION set_up(_schema text, _version integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _found integer;
BEGIN
    PERFORM
        set_config('search_path', quote_ident(_schema) || ', pg_temp', true),
        -- A caller gives up after three seconds, and must not leave its connection waiting here.
        set_config('lock_timeout', '2500ms', true),
        set_config('statement_timeout', '10s', true),
        set_config('extra_float_digits', '1', true),
        -- Every statement finds its rows through an index, whatever the statistics say.
        set_config('plan_cache_mode', 'force_generic_plan', true),
        set_config('enable_seqscan', 'off', true),
        set_config('enable_bitmapscan', 'off', true),
        set_config('enable_hashjoin', 'off', true),
        set_config('enable_mergejoin', 'off', true),
        set_config('max_parallel_workers_per_gather', '0', true),
        set_config('jit', 'off', true);
    SELECT version INTO _found FROM store_version;
    IF _found <> _version THEN
        RAISE SQLSTATE 'SU001' USING MESSAGE = _found, DETAIL = 'The store has this other version.';
    END IF;
END $$;

-- The store's clock, in seconds. Read it after taking a lock, since that may have taken a while.
CREATE FUNCTION clock() RETURNS float8 LANGUAGE sql AS $$
    SELECT date_part('epoch', clock_timestamp())
$$;

-- A row's key. It is a digest because an index cannot hold a long text. No text has the separator.
CREATE FUNCTION id_of(_app text, _key text, _part text = '') RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT sha256(textsend(_app || E'\x01\x03' || _key || E'\x01\x03' || _part))
$$;

CREATE FUNCTION lock_id(_name text) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT hashtextextended(current_schema() || ' ' || _name, 0)
$$;

-- Records. An app's writers take turns, as they would have to anyway for the sizes of its buckets.

CREATE FUNCTION lock_records(_app text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(lock_id('records ' || _app))
$$;

CREATE FUNCTION latest_attempts(_attempts jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT jsonb_object_agg(key, value)
        FROM (SELECT * FROM jsonb_each(_attempts) ORDER BY key::bigint DESC LIMIT 20) latest
    );
END $$;

-- Applies updates, no two of which have the same id.
CREATE FUNCTION write_round(_app text, _updates jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH given AS (
        SELECT n, u->>0 AS id, u->>1 AS bucket, (u->2)::bigint AS rank, (u->3)::bigint AS time,
            (u->4)::bigint AS life, u->>5 AS head, u->>6 AS detail,
            CASE WHEN u->7 = '""' THEN '{}' ELSE jsonb_build_object(u->>8, u->7) END AS attempt,
            (u->9)::boolean AS is_open
        FROM jsonb_array_elements(_updates) WITH ORDINALITY AS given (u, n)
    ), judged AS MATERIALIZED (
        SELECT given.*, stored.place, stored.bucket AS old_bucket,
            CASE
                WHEN stored.place IS NULL THEN true
                WHEN stored.rank <> 1::bigint << 50
                    AND (given.rank, given.time) >= (stored.rank, stored.time) THEN true
                ELSE stored.time + 1000000 * (  -- Any update replaces a record that has expired.
                    SELECT life FROM buckets WHERE app = _app AND bucket = stored.bucket
                ) <= given.time
            END AS wins
        FROM given LEFT JOIN LATERAL (
            SELECT ctid AS place, bucket, rank, time FROM records
            WHERE id = given.id AND app = _app LIMIT 1
        ) stored ON true
    ), inserted AS (
        INSERT INTO records
        SELECT rank, time, _app, id, bucket, head, detail, attempt FROM judged WHERE place IS NULL
    ), updated AS (
        UPDATE records r SET
            bucket = CASE WHEN wins THEN u.bucket ELSE r.bucket END,
            rank = CASE WHEN wins THEN u.rank ELSE r.rank END,
            time = CASE WHEN wins THEN u.time ELSE r.time END,
            detail = CASE WHEN wins THEN u.detail ELSE r.detail END,
            head = CASE WHEN u.head <> '' AND (u.rank = 0 OR r.head = '') THEN u.head ELSE r.head END,
            attempts = CASE
                WHEN attempt = '{}' THEN attempts
                WHEN attempts = '{}' THEN attempt
                WHEN is_open THEN latest_attempts(attempt || attempts)
                ELSE latest_attempts(attempts || attempt)
            END
        FROM judged u WHERE r.ctid = u.place AND u.place IS NOT NULL
    )
    INSERT INTO buckets AS b
    SELECT _app, bucket, coalesce((max(ARRAY[n, life]) FILTER (WHERE growth = 1))[2], -1), sum(growth)
    FROM (
        SELECT bucket COLLATE "C", n, life, 1 AS growth FROM judged WHERE wins
        UNION ALL
        SELECT old_bucket, n, life, -1 FROM judged WHERE wins AND place IS NOT NULL
    ) moves
    GROUP BY bucket
    ON CONFLICT (app, bucket) DO UPDATE SET  -- A bucket that only loses records keeps its life.
        size = b.size + excluded.size, life = coalesce(nullif(excluded.life, -1), b.life);
END $$;

CREATE FUNCTION write(_app text, _rounds jsonb, _counts jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM lock_records(_app);
    PERFORM write_round(_app, updates) FROM jsonb_array_elements(_rounds) updates;
    INSERT INTO counters AS c
    SELECT id_of(_app, key, field), id_of(_app, key), _app, key, field, sum(amount),
        clock() + coalesce(max(life), 8 * 86400)
    FROM (
        SELECT c->>0 AS key, c->>1 AS field, (c->2)::bigint AS amount, (c->3)::bigint AS life
        FROM jsonb_array_elements(_counts) c
    ) given
    GROUP BY key, field
    ON CONFLICT (id) DO UPDATE SET count = c.count + excluded.count;
END $$;

CREATE FUNCTION read(_app text, _ids jsonb, _now bigint) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT json_agg((
            SELECT json_build_array(bucket, rank, time, head, detail, ARRAY(
                SELECT value FROM jsonb_each_text(attempts) ORDER BY key::bigint
            ))
            FROM records r
            WHERE id = wanted AND app = _app AND _now < time + 1000000 * (
                SELECT life FROM buckets WHERE app = _app AND bucket = r.bucket
            )
        ) ORDER BY n)
        FROM jsonb_array_elements_text(_ids) WITH ORDINALITY AS given (wanted, n)
    );
END $$;

-- Deletes the bucket's oldest records, up to that time. The caller has locked the records.
CREATE FUNCTION delete_oldest(_app text, _bucket text, _latest bigint, _most bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _deleted bigint;
BEGIN
    DELETE FROM records WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM records WHERE bucket = _bucket AND app = _app AND time <= _latest
        ORDER BY time, id LIMIT _most
    ));
    GET DIAGNOSTICS _deleted = ROW_COUNT;
    UPDATE buckets SET size = size - _deleted WHERE app = _app AND bucket = _bucket;
    RETURN _deleted;
END $$;

-- One call deletes only so many records. The sizes leave out those that have expired and remain.
CREATE FUNCTION buckets(_app text, _now bigint) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    _room bigint = 5000;
    _bucket text;
BEGIN
    FOR _bucket IN
        SELECT bucket FROM buckets b
        WHERE app = _app AND NOT current_setting('transaction_read_only')::boolean AND coalesce((
            SELECT time FROM records WHERE bucket = b.bucket AND app = _app ORDER BY time LIMIT 1
        ) <= _now - life * 1000000, true)
    LOOP
        PERFORM lock_records(_app);
        _room = _room - coalesce((
            SELECT delete_oldest(_app, _bucket, _now - life * 1000000, _room)
            FROM buckets WHERE app = _app AND bucket = _bucket
        ), 0);
        DELETE FROM buckets WHERE app = _app AND bucket = _bucket AND size = 0;
        EXIT WHEN _room = 0;
    END LOOP;
    RETURN (
        SELECT json_agg(json_build_array(bucket, size - expired))
        FROM buckets b, LATERAL (
            SELECT count(*) AS expired FROM (
                SELECT FROM records
                WHERE bucket = b.bucket AND app = _app AND time <= _now - b.life * 1000000
                ORDER BY time
            ) oldest
        ) counted
        WHERE app = _app AND size > expired
    );
END $$;

CREATE FUNCTION page(
    _app text, _buckets jsonb, _time bigint, _id text, _since bigint, _most bigint
) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT json_agg(json_build_array(time, id))
        FROM jsonb_array_elements_text(_buckets) wanted, LATERAL (
            SELECT time, id FROM records
            WHERE bucket = wanted AND app = _app AND (time, id) < (_time, _id) AND time >= _since
            ORDER BY time DESC, id DESC LIMIT _most
        ) newest
    );
END $$;

CREATE FUNCTION oldest(_app text, _buckets jsonb, _most bigint) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT json_agg(json_build_array(time, id))
        FROM jsonb_array_elements_text(_buckets) wanted, LATERAL (
            SELECT time, id FROM records WHERE bucket = wanted AND app = _app
            ORDER BY time, id LIMIT _most
        ) oldest
    );
END $$;

CREATE FUNCTION count_range(_app text, _bucket text, _since bigint, _before bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN count(*) FROM (
        SELECT FROM records
        WHERE bucket = _bucket AND app = _app AND time >= _since AND time < _before ORDER BY time
    ) inside;
END $$;

-- Counting takes time for each row, so it counts those outside the range if they seem fewer.
CREATE FUNCTION count_records(_app text, _buckets jsonb, _since bigint, _before bigint)
RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT json_agg(CASE
            WHEN first IS NULL OR _since >= _before THEN 0
            WHEN 2 * (least(_before, last) - greatest(_since, first)) <= last - first
                THEN count_range(_app, wanted, _since, _before)
            ELSE (SELECT size FROM buckets WHERE app = _app AND bucket = wanted)
                - count_range(_app, wanted, first, _since)
                - count_range(_app, wanted, _before, last + 1)
        END ORDER BY n)
        FROM jsonb_array_elements_text(_buckets) WITH ORDINALITY AS given (wanted, n), LATERAL (
            SELECT (
                SELECT time FROM records WHERE bucket = wanted AND app = _app ORDER BY time LIMIT 1
            ) AS first, (
                SELECT time FROM records WHERE bucket = wanted AND app = _app
                ORDER BY time DESC LIMIT 1
            ) AS last
            OFFSET 0
        ) ends
    );
END $$;

CREATE FUNCTION evict(_app text, _bucket text, _count bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM lock_records(_app);
    PERFORM delete_oldest(_app, _bucket, 1::bigint << 62, _count);
END $$;

CREATE FUNCTION remove(_app text, _id text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _bucket text;
BEGIN
    PERFORM lock_records(_app);
    DELETE FROM records WHERE id = _id AND app = _app RETURNING bucket INTO _bucket;
    UPDATE buckets SET size = size - 1 WHERE app = _app AND bucket = _bucket;
END $$;

CREATE FUNCTION counters(_app text, _keys jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT json_agg((
            SELECT json_agg(json_build_array(field, count))
            FROM counters WHERE key_id = id_of(_app, wanted)
        ) ORDER BY n)
        FROM jsonb_array_elements_text(_keys) WITH ORDINALITY AS given (wanted, n)
    );
END $$;

-- Workers

CREATE FUNCTION beat(_app text, _id text, _description text, _life float8)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO workers VALUES (_app, _id, _description, clock() + _life)
    ON CONFLICT (app, id) DO UPDATE SET description = excluded.description, ends = excluded.ends;
END $$;

CREATE FUNCTION workers(_app text) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT json_agg(json_build_array(id, description, ends > clock()))
        FROM workers WHERE app = _app
    );
END $$;

CREATE FUNCTION forget(_app text, _ids jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM workers WHERE app = _app AND id = ANY (ARRAY(SELECT jsonb_array_elements_text(_ids)));
END $$;

-- Permits

-- Locks each key, in one order for all callers, so that none deadlock. The server has room for
-- only so many locks, so a call with many keys takes the one lock that the others share.
CREATE FUNCTION lock_permits(_app text, _keys text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _locks bigint[] = ARRAY(
        SELECT DISTINCT lock_id('permit ' || _app || ' ' || key) FROM unnest(_keys) key ORDER BY 1
    );
BEGIN
    IF cardinality(_locks) > 40 THEN
        PERFORM pg_advisory_xact_lock(lock_id('permits'));
    ELSE
        PERFORM pg_advisory_xact_lock_shared(lock_id('permits'));
        PERFORM pg_advisory_xact_lock(id) FROM unnest(_locks) id;
    END IF;
END $$;

-- A rate with a long window has too many permits to count each time. So a key with a large
-- capacity has a row in permit_counts, which every statement that adds or deletes a permit keeps
-- right. It includes the permits that have expired and remain.
CREATE FUNCTION recount(_key_id bytea, _change bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _count bigint;
BEGIN
    UPDATE permit_counts SET count = count + _change WHERE key_id = _key_id
    RETURNING count INTO _count;
    IF _count = 0 THEN
        DELETE FROM permit_counts WHERE key_id = _key_id;
    END IF;
END $$;

CREATE FUNCTION hold(_app text, _key text, _owner text, _ends float8)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _id bytea = id_of(_app, _key, _owner);
    _key_id bytea = id_of(_app, _key);
BEGIN
    UPDATE permits SET ends = _ends WHERE id = _id;
    IF NOT FOUND THEN
        INSERT INTO permits VALUES (_id, _key_id, _app, _key, _owner, _ends);
        UPDATE permit_counts SET count = count + 1 WHERE key_id = _key_id;
    END IF;
END $$;

CREATE FUNCTION holds(_id bytea, _now float8) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM permits WHERE id = _id AND ends > _now);
END $$;

CREATE FUNCTION is_full(_key_id bytea, _capacity bigint, _now float8)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _count bigint;
BEGIN
    IF _capacity <= 32 THEN
        RETURN _capacity <= count(*) FROM (
            SELECT FROM permits WHERE key_id = _key_id AND ends > _now LIMIT _capacity
        ) live;
    END IF;
    SELECT count INTO _count FROM permit_counts WHERE key_id = _key_id;
    IF NOT FOUND THEN
        SELECT count(*) INTO _count FROM permits WHERE key_id = _key_id;
        INSERT INTO permit_counts SELECT _key_id, _count WHERE _count > 0;
    END IF;
    IF _count < _capacity THEN
        RETURN false;
    END IF;
    -- There is room only if enough have expired.
    RETURN _count - _capacity >= count(*) FROM (
        SELECT FROM permits WHERE key_id = _key_id AND ends <= _now LIMIT _count - _capacity + 1
    ) expired;
END $$;

CREATE FUNCTION acquire_one(_app text, _owner text, _needs jsonb, _now float8)
RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    _last integer = jsonb_array_length(_needs) - 1;
    _done integer[] = '{}';
    _has_work boolean = false;
    _key text;
    _refusal json;
BEGIN
    FOR _n IN 0.._last LOOP
        CONTINUE WHEN NOT (_needs->_n->3)::boolean;
        IF holds(id_of(_app, _needs->_n->>0, ''), _now) THEN
            _done = _done || _n;
        ELSE
            _has_work = true;
        END IF;
    END LOOP;
    IF _done <> '{}' AND NOT _has_work THEN
        RETURN json_build_array(_done);
    END IF;
    FOR _n IN 0.._last LOOP
        CONTINUE WHEN _n = ANY (_done);
        _key = _needs->_n->>0;
        CONTINUE WHEN NOT is_full(id_of(_app, _key), (_needs->_n->1)::bigint, _now);
        CONTINUE WHEN holds(id_of(_app, _key, _owner), _now);
        SELECT json_build_array(_done, _n, owner, ends - _now) INTO _refusal
        FROM permits WHERE key_id = id_of(_app, _key) AND ends > _now ORDER BY ends LIMIT 1;
        RETURN _refusal;
    END LOOP;
    FOR _n IN 0.._last LOOP
        CONTINUE WHEN _n = ANY (_done);
        PERFORM hold(_app, _needs->_n->>0, _owner, _now + (_needs->_n->2)::float8);
    END LOOP;
    RETURN json_build_array(_done);
END $$;

CREATE FUNCTION acquire(_app text, _requests jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    _now float8;
BEGIN
    PERFORM lock_permits(_app, ARRAY(
        SELECT need->>0 FROM jsonb_array_elements(_requests) r, jsonb_array_elements(r->1) need
    ));
    _now = clock();
    RETURN (
        SELECT json_agg(acquire_one(_app, r->>0, r->1, _now)) FROM jsonb_array_elements(_requests) r
    );
END $$;

CREATE FUNCTION renew(_app text, _permits jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _now float8;
    _p jsonb;
BEGIN
    PERFORM lock_permits(_app, ARRAY(SELECT p->>0 FROM jsonb_array_elements(_permits) p));
    _now = clock();
    FOR _p IN SELECT jsonb_array_elements(_permits) LOOP
        UPDATE permits SET ends = _now + (_p->2)::float8
        WHERE id = id_of(_app, _p->>0, _p->>1) AND ends > _now;
    END LOOP;
END $$;

CREATE FUNCTION release(_app text, _permits jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _p jsonb;
BEGIN
    PERFORM lock_permits(_app, ARRAY(SELECT p->>0 FROM jsonb_array_elements(_permits) p));
    FOR _p IN SELECT jsonb_array_elements(_permits) LOOP
        DELETE FROM permits WHERE id = id_of(_app, _p->>0, _p->>1);
        IF FOUND THEN
            PERFORM recount(id_of(_app, _p->>0), -1);
        END IF;
        IF (_p->2)::float8 > 0 THEN
            PERFORM hold(_app, _p->>0, '', clock() + (_p->2)::float8);
        END IF;
    END LOOP;
END $$;

-- Marks. Every caller takes their rows in the order of their keys, so that none deadlock.

CREATE FUNCTION advance(_app text, _marks jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    _values float8[] = array_fill(0, ARRAY[jsonb_array_length(_marks)]);
    _value float8;
    _m record;
BEGIN
    FOR _m IN
        SELECT n, (m->>0) COLLATE "C" AS key, (m->1)::float8 AS floor, (m->2)::float8 AS step,
            (m->3)::float8 AS life
        FROM jsonb_array_elements(_marks) WITH ORDINALITY AS given (m, n) ORDER BY key, n
    LOOP
        INSERT INTO marks AS m
        VALUES (id_of(_app, _m.key), _app, _m.key, greatest(_m.floor, 0) + _m.step, clock() + _m.life)
        ON CONFLICT (id) DO UPDATE SET
            value = greatest(CASE WHEN m.ends > clock() THEN m.value ELSE 0 END, _m.floor) + _m.step,
            ends = clock() + _m.life
        RETURNING value INTO _value;
        _values[_m.n] = _value;
    END LOOP;
    RETURN to_json(_values);
END $$;

-- Broadcasts

-- The lock lasts until the commit is visible. So serial numbers become visible in their order, and
-- a reader that asks for those after the last one that it saw misses none.
CREATE FUNCTION post(_app text, _entries jsonb, _unless_after bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _now float8;
    _last bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(lock_id('board ' || _app));
    _now = clock();
    -- They follow the clock, so that they still rise if a standby that lagged takes over.
    SELECT greatest(max(serial), (_now * 1e6)::bigint) INTO _last FROM board WHERE app = _app;
    INSERT INTO board AS b
    SELECT DISTINCT ON (entry) id_of(_app, entry), _app, entry, _last + n,
        -- A withdrawn entry ends a minute ago, so that it stays ended if the clock is set back.
        _now + CASE WHEN life > 0 THEN life ELSE -60 END
    FROM (
        SELECT e->>0 AS entry, (e->1)::float8 AS life, n
        FROM jsonb_array_elements(_entries) WITH ORDINALITY AS given (e, n)
    ) given
    ORDER BY entry, n DESC
    ON CONFLICT (id) DO UPDATE SET serial = excluded.serial, ends = excluded.ends
    WHERE b.serial <= _unless_after;
END $$;

CREATE FUNCTION changes(_app text, _after bigint, _most bigint) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT json_agg(json_build_array(serial, entry, greatest(ends - clock(), 0)) ORDER BY serial)
        FROM (
            SELECT * FROM board WHERE app = _app AND serial > _after ORDER BY serial LIMIT _most
        ) changed
    );
END $$;

-- Returns each entry's serial number, and whether it is being broadcast.
CREATE FUNCTION broadcasts(_app text, _entries jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT json_agg(coalesce((
            SELECT json_build_array(serial, ends > clock()) FROM board WHERE id = id_of(_app, wanted)
        ), '[0, false]') ORDER BY n)
        FROM jsonb_array_elements_text(_entries) WITH ORDINALITY AS given (wanted, n)
    );
END $$;

-- Deletes up to that many expired rows from each table, of any app. It waits for no row, so it
-- cannot deadlock with a writer.
CREATE FUNCTION sweep(_most bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _now float8 = clock();
    _key_ids bytea[];
BEGIN
    IF EXISTS (SELECT FROM permits WHERE ceil(ends) <= _now) THEN
        PERFORM pg_advisory_xact_lock(lock_id('permits'));
        WITH deleted AS (
            DELETE FROM permits WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM permits WHERE ceil(ends) <= _now LIMIT _most
            )) RETURNING key_id
        )
        SELECT array_agg(key_id) INTO _key_ids FROM deleted;
        PERFORM recount(key_id, -count(*)) FROM unnest(_key_ids) key_id GROUP BY key_id;
    END IF;
    DELETE FROM marks WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM marks WHERE ceil(ends) <= _now LIMIT _most FOR UPDATE SKIP LOCKED
    ));
    DELETE FROM counters WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM counters WHERE ceil(ends) <= _now LIMIT _most FOR UPDATE SKIP LOCKED
    ));
    DELETE FROM board WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM board WHERE ceil(ends) <= _now - 86400 LIMIT _most FOR UPDATE SKIP LOCKED
    ));
END $$;
