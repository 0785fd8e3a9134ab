-- The documents of version 1 of the PostgreSQL store. ../documents.py gives the meaning of each
-- operation, and 1.sql the conventions.

CREATE TABLE documents (
    due float8 NOT NULL,
    ends float8 NOT NULL,
    id bytea PRIMARY KEY,
    app text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    version text NOT NULL,
    value text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX documents_by_key ON documents (app, kind, key) WHERE ends = 0;
CREATE INDEX documents_by_due ON documents (app, kind, due) WHERE due > 0;
CREATE INDEX documents_by_end ON documents (ceil(ends)) WHERE ends > 0;

CREATE FUNCTION read_documents(_app text, _keys jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT json_agg((
            SELECT json_build_array(key, version, value) FROM documents
            WHERE id = id_of(_app, k->>0, k->>1) AND (ends = 0 OR ends > clock())
        ) ORDER BY n)
        FROM jsonb_array_elements(_keys) WITH ORDINALITY AS given (k, n)
    );
END $$;

-- Writers lock their documents in the order of the ids, so that they cannot deadlock.
CREATE FUNCTION put_documents(_app text, _puts jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    _p jsonb;
    _n bigint;
    _id bytea;
    _old documents;
    _version text;
    _ends float8;
    _answers boolean[] = array_fill(true, ARRAY[jsonb_array_length(_puts)]);
BEGIN
    FOR _p, _n, _id IN
        SELECT p, n, id_of(_app, p->>0, p->>1)
        FROM jsonb_array_elements(_puts) WITH ORDINALITY AS given (p, n) ORDER BY 3, n
    LOOP
        SELECT * INTO _old FROM documents WHERE id = _id FOR UPDATE;
        _version = CASE WHEN _old.ends = 0 OR _old.ends > clock() THEN _old.version ELSE '' END;
        _ends = CASE WHEN _p->6 = '0' THEN 0 ELSE clock() + (_p->6)::float8 END;
        IF _version <> _p->>2 THEN
            _answers[_n] = _version = _p->>3;
        ELSIF _p->>4 = '' THEN
            DELETE FROM documents WHERE id = _old.id;
        ELSIF _old.id IS NOT NULL THEN
            UPDATE documents SET due = (_p->5)::float8, ends = _ends, version = _p->>3, value = _p->>4
            WHERE id = _id;
        ELSE
            INSERT INTO documents
            VALUES ((_p->5)::float8, _ends, _id, _app, _p->>0, _p->>1, _p->>3, _p->>4)
            ON CONFLICT DO NOTHING;
            _answers[_n] = FOUND;
        END IF;
    END LOOP;
    RETURN to_json(_answers);
END $$;

CREATE FUNCTION list_documents(_app text, _kind text, _after text, _most bigint) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT json_agg(json_build_array(key, version, value) ORDER BY key)
        FROM (
            SELECT * FROM documents WHERE app = _app AND kind = _kind AND key > _after AND ends = 0
            ORDER BY key LIMIT _most
        ) page
    );
END $$;

-- It waits for no row, so it cannot deadlock with a writer.
CREATE FUNCTION claim_documents(_app text, _kind text, _now float8, _until float8, _most bigint)
RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    _own_now float8 = clock();
    _claimed json;
BEGIN
    DELETE FROM documents WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM documents WHERE ends > 0 AND ceil(ends) <= _own_now
        LIMIT 2000 FOR UPDATE SKIP LOCKED
    ));
    WITH found AS MATERIALIZED (
        SELECT id, due FROM documents WHERE app = _app AND kind = _kind AND due > 0 AND due <= _now
        ORDER BY due LIMIT _most FOR UPDATE SKIP LOCKED
    ), claimed AS (
        UPDATE documents d SET due = _until FROM found WHERE d.id = found.id
        RETURNING found.due, key, version, value
    )
    SELECT json_agg(json_build_array(key, version, value) ORDER BY due) INTO _claimed FROM claimed;
    RETURN _claimed;
END $$;
