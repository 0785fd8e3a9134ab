-- The workflows of version 1 of the PostgreSQL store. ../workflows.py gives the meaning of each
-- operation, and 1.sql the conventions.

CREATE TABLE workflows (
    fence bigint NOT NULL DEFAULT 0,
    arrivals bigint NOT NULL DEFAULT 0,
    sweeps bigint NOT NULL DEFAULT 0,
    size bigint NOT NULL DEFAULT 0,
    lease float8 NOT NULL DEFAULT 0,
    due float8 NOT NULL DEFAULT 0,
    ends float8 NOT NULL DEFAULT 0,
    id bytea PRIMARY KEY,
    app text COLLATE "C" NOT NULL,
    key text NOT NULL,
    state text NOT NULL DEFAULT ''
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX workflows_by_due ON workflows (app, due) WHERE due > 0;
CREATE INDEX workflows_by_end ON workflows (ends) WHERE ends > 0;

-- A list's id begins as that of its workflow does, so that one range holds all of a workflow's items.
CREATE TABLE workflow_items (
    position bigint NOT NULL,
    list_id bytea NOT NULL,
    key_id bytea NOT NULL UNIQUE,
    list text NOT NULL,
    key text NOT NULL,
    value text NOT NULL,
    PRIMARY KEY (list_id, position)
);

CREATE FUNCTION list_id_of(_id bytea, _list text) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT substr(_id, 1, 16) || substr(sha256(textsend(_list)), 1, 8)
$$;

CREATE FUNCTION key_id_of(_list_id bytea, _key text) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT _list_id || substr(sha256(textsend(_key)), 1, 12)
$$;

CREATE FUNCTION header_of(_w workflows) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_array(
        _w.fence, _w.arrivals, _w.sweeps, _w.size, _w.lease, _w.due, _w.ends = 0, _w.state
    )
$$;

CREATE FUNCTION length_of(_list_id bytea) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((
        SELECT position + 1 FROM workflow_items WHERE list_id = _list_id
        ORDER BY position DESC LIMIT 1
    ), 0);
END $$;

-- Returns the item's position, or NULL if the list has its key already.
CREATE FUNCTION append(_id bytea, _list text, _key text, _value text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    _list_id bytea = list_id_of(_id, _list);
    _position bigint = length_of(_list_id);
BEGIN
    INSERT INTO workflow_items VALUES (_position, _list_id, key_id_of(_list_id, _key), _list, _key, _value)
    ON CONFLICT (key_id) DO NOTHING;
    RETURN CASE WHEN FOUND THEN _position END;
END $$;

-- Returns how many it deleted.
CREATE FUNCTION delete_items(_id bytea, _most bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _count bigint;
BEGIN
    DELETE FROM workflow_items WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM workflow_items
        WHERE list_id > substr(_id, 1, 16) AND list_id <= substr(_id, 1, 16) || '\xffffffffffffffff'
        LIMIT _most
    ));
    GET DIAGNOSTICS _count = ROW_COUNT;
    RETURN _count;
END $$;

-- It is STABLE so that all its statements see the same moment.
CREATE FUNCTION read_workflows(_app text, _queries jsonb) RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    _q jsonb;
    _w workflows;
    _list_id bytea;
    _start bigint;
    _most bigint;
    _size bigint;
    _value text;
    _values text[];
    _pages json[] = '{}';
BEGIN
    FOR _q IN SELECT jsonb_array_elements(_queries) LOOP
        SELECT * INTO _w FROM workflows WHERE id = id_of(_app, _q->>0);
        IF NOT FOUND OR (_w.ends > 0 AND _w.ends <= clock()) THEN
            _pages = _pages || '[]'::json;
            CONTINUE;
        END IF;
        _list_id = list_id_of(_w.id, _q->>1);
        _start = _q->2;
        _most = _q->3;
        _size = 0;
        _values = '{}';
        IF _q->>4 <> '' THEN
            SELECT position, 1 INTO _start, _most FROM workflow_items
            WHERE key_id = key_id_of(_list_id, _q->>4);
        END IF;
        IF _most > 0 THEN
            FOR _value IN
                SELECT value FROM workflow_items WHERE list_id = _list_id AND position >= _start
                ORDER BY position LIMIT _most
            LOOP
                _values = _values || _value;
                _size = _size + octet_length(_value);
                EXIT WHEN _size > 1048576;
            END LOOP;
        END IF;
        _pages = _pages || json_build_array(header_of(_w), length_of(_list_id), coalesce(_start, -1), _values);
    END LOOP;
    RETURN to_json(_pages);
END $$;

-- Writers lock their workflows in the order of the ids, so that they cannot deadlock.
CREATE FUNCTION change_workflows(_app text, _changes jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    _c jsonb;
    _n bigint;
    _item jsonb;
    _id bytea;
    _w workflows;
    _is_there boolean;
    _receipts json[] = array_fill(NULL::json, ARRAY[jsonb_array_length(_changes)]);
BEGIN
    FOR _c, _n IN
        SELECT c, n FROM jsonb_array_elements(_changes) WITH ORDINALITY AS given (c, n)
        ORDER BY (c->>0) COLLATE "C", n
    LOOP
        _id = id_of(_app, _c->>0);
        SELECT * INTO _w FROM workflows WHERE id = _id FOR UPDATE;
        _is_there = FOUND;
        IF _w.ends > 0 AND _w.ends <= clock() THEN
            PERFORM delete_items(_id, NULL);
            DELETE FROM workflows WHERE id = _id;
            _is_there = false;
        END IF;
        IF NOT _is_there THEN
            IF _c->1 <> '0' OR (_c->2)::bigint > 0 THEN
                _receipts[_n] = '[null, false]';
                CONTINUE;
            END IF;
            INSERT INTO workflows (id, app, key) VALUES (_id, _app, _c->>0) ON CONFLICT DO NOTHING;
            SELECT * INTO _w FROM workflows WHERE id = _id FOR UPDATE;
        END IF;
        IF _w.fence <> (_c->1)::bigint OR (_c->2)::bigint NOT IN (-1, _w.arrivals) THEN
            _receipts[_n] = json_build_array(header_of(_w), false);
            CONTINUE;
        END IF;
        FOR _item IN SELECT jsonb_array_elements(_c->7) LOOP
            IF append(_id, _item->>0, _item->>1, _item->>2) IS NOT NULL THEN
                _w.size = _w.size + octet_length(_item->>2);
            END IF;
        END LOOP;
        IF _c->>3 <> '' THEN
            _w.fence = _w.fence + 1;
            _w.sweeps = 0;
            _w.state = _c->>3;
        END IF;
        _w.lease = coalesce(nullif((_c->4)::float8, -1), _w.lease);
        _w.due = _c->5;
        _w.ends = CASE WHEN _c->6 = '0' THEN 0 ELSE clock() + (_c->6)::float8 END;
        UPDATE workflows SET fence = _w.fence, sweeps = _w.sweeps, size = _w.size, lease = _w.lease,
            due = _w.due, ends = _w.ends, state = _w.state
        WHERE id = _id;
        _receipts[_n] = json_build_array(header_of(_w), true);
    END LOOP;
    RETURN to_json(_receipts);
END $$;

CREATE FUNCTION add_to_workflows(_app text, _arrivals jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    _a jsonb;
    _n bigint;
    _is_first boolean;
    _is_last boolean;
    _w workflows;
    _position bigint;
    _receipts json[] = array_fill(NULL::json, ARRAY[jsonb_array_length(_arrivals)]);
BEGIN
    -- A map's children arrive in hundreds, so each workflow's row is read once and written once.
    FOR _a, _n, _is_first, _is_last IN
        SELECT a, n, lag(n) OVER same IS NULL, lead(n) OVER same IS NULL
        FROM jsonb_array_elements(_arrivals) WITH ORDINALITY AS given (a, n)
        WINDOW same AS (PARTITION BY (a->>0) COLLATE "C" ORDER BY n)
        ORDER BY (a->>0) COLLATE "C", n
    LOOP
        IF _is_first THEN
            SELECT * INTO _w FROM workflows
            WHERE id = id_of(_app, _a->>0) AND (ends = 0 OR ends > clock()) FOR UPDATE;
        END IF;
        IF _w.id IS NULL THEN
            _receipts[_n] = '[null, false]';
            CONTINUE;
        END IF;
        _position = CASE WHEN _w.size + octet_length(_a->>3) <= (_a->6)::bigint
            THEN append(_w.id, _a->>1, _a->>2, _a->>3) END;
        IF _position IS NULL THEN
            SELECT position INTO _position FROM workflow_items
            WHERE key_id = key_id_of(list_id_of(_w.id, _a->>1), _a->>2);
            _receipts[_n] = json_build_array(header_of(_w), false, coalesce(_position, -1));
        ELSE
            _w.size = _w.size + octet_length(_a->>3);
            IF (_a->4)::bigint BETWEEN 1 AND _position + 1 THEN
                _w.arrivals = _w.arrivals + 1;
                IF _w.ends = 0 THEN
                    _w.due = least(nullif(_w.due, 0), greatest((_a->5)::float8, _w.lease));
                END IF;
            END IF;
            _receipts[_n] = json_build_array(header_of(_w), true, _position);
        END IF;
        IF _is_last THEN
            UPDATE workflows SET size = _w.size, arrivals = _w.arrivals, due = _w.due WHERE id = _w.id;
        END IF;
    END LOOP;
    RETURN to_json(_receipts);
END $$;

-- It waits for no row, so it cannot deadlock with a writer.
CREATE FUNCTION claim_workflows(_app text, _now float8, _until float8, _most bigint) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    _w workflows;
    _id bytea;
    _own_now float8 = clock();
    _left bigint = 5000;
    _claimed json[] = '{}';
BEGIN
    FOR _w IN
        SELECT * FROM workflows WHERE app = _app AND due > 0 AND due <= _now
        ORDER BY due LIMIT _most FOR UPDATE SKIP LOCKED
    LOOP
        IF _until > 0 THEN
            UPDATE workflows SET due = _until, sweeps = sweeps + 1 WHERE id = _w.id RETURNING * INTO _w;
        END IF;
        _claimed = _claimed || json_build_array(_w.key, header_of(_w));
    END LOOP;
    FOR _id IN
        SELECT id FROM workflows WHERE _until > 0 AND ends > 0 AND ends <= _own_now
        LIMIT 500 FOR UPDATE SKIP LOCKED
    LOOP
        _left = _left - delete_items(_id, _left);
        EXIT WHEN _left = 0;
        DELETE FROM workflows WHERE id = _id;
    END LOOP;
    RETURN to_json(_claimed);
END $$;

CREATE FUNCTION workflow_lists(_app text, _key text) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    _start bytea = substr(id_of(_app, _key), 1, 16);
BEGIN
    RETURN (
        SELECT json_agg(list) FROM workflow_items
        WHERE list_id > _start AND list_id <= _start || '\xffffffffffffffff' AND position = 0
    );
END $$;

CREATE FUNCTION rewrite_items(_app text, _key text, _list text, _start bigint, _values jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _list_id bytea = list_id_of(id_of(_app, _key), _list);
BEGIN
    FOR _n IN 0 .. jsonb_array_length(_values) - 1 LOOP
        UPDATE workflow_items SET value = _values->>_n
        WHERE list_id = _list_id AND position = _start + _n;
    END LOOP;
END $$;
