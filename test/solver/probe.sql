-- The functions of probe.c, and checks of their answers against plain queries.
-- Each check returns a description of what is wrong, or no row.

CREATE FUNCTION bucket(anyelement, int) RETURNS int
    AS :'module', 'solver_bucket' LANGUAGE c IMMUTABLE;
CREATE FUNCTION solver_build(regclass, text[], regproc DEFAULT 'bucket') RETURNS void AS :'module' LANGUAGE c;
CREATE FUNCTION solver_memory() RETURNS bigint AS :'module' LANGUAGE c;
CREATE FUNCTION solver_match(record) RETURNS int[] AS :'module' LANGUAGE c;
CREATE FUNCTION solver_prune(text) RETURNS int[] AS :'module' LANGUAGE c;
CREATE FUNCTION solver_run(text, VARIADIC "any") RETURNS int[] AS :'module' LANGUAGE c;
CREATE FUNCTION solver_is_useful(text) RETURNS boolean AS :'module' LANGUAGE c;
CREATE FUNCTION solver_overlap() RETURNS text AS :'module' LANGUAGE c;
CREATE FUNCTION solver_determined_by(text[]) RETURNS boolean AS :'module' LANGUAGE c;
CREATE FUNCTION allocation_ratio(seed int) RETURNS float8 AS :'module' LANGUAGE c;

CREATE TYPE mood AS ENUM ('sad', 'low', 'calm', 'glad', 'wild');
CREATE DOMAIN digit AS int CHECK (VALUE BETWEEN 0 AND 9);
CREATE TYPE pair AS (x int, y int);
CREATE FUNCTION initial(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    IF $1 = 'boom' THEN RAISE 'no such thing'; END IF;
    RETURN left($1, 1);
END $$;
CREATE FUNCTION half(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1; SELECT $1 / 2';

-- An expression for the numbers of the predicates that a row matches.
CREATE FUNCTION matches_sql(predicates text[]) RETURNS text LANGUAGE sql AS $$
    SELECT format('coalesce(nullif(array_remove(ARRAY[%s]::int[], NULL), ''{}''), %L)',
                  string_agg(format('CASE WHEN %s THEN %s END', p, n - 1), ', ' ORDER BY n)
                      FILTER (WHERE p IS NOT NULL),
                  coalesce(array_agg(n - 1) FILTER (WHERE p IS NULL), '{}'))
    FROM unnest(predicates) WITH ORDINALITY u (p, n)
$$;

CREATE FUNCTION check_match(rel regclass) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE format($q$
        SELECT format('match: %%s gives %%s', r, found) FROM %s r, solver_match(r) found
        WHERE NOT (found <@ matches AND cardinality(found) = least(cardinality(matches), 2))
        LIMIT 1$q$, rel);
END $$;

CREATE FUNCTION check_overlap(rel regclass, predicates text[], precise boolean)
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    part text[] := regexp_match(solver_overlap(), '^(\d+) (\d+) \((.*?)\) = \((.*)\)$');
    example jsonb := (
        SELECT coalesce(jsonb_object_agg(name, nullif(coalesce(value, ''), 'null')), '{}')
        FROM unnest(string_to_array(part[3], ', '), string_to_array(part[4], ', ')) u (name, value));
BEGIN
    IF part IS NOT NULL THEN
        RETURN QUERY EXECUTE format($q$
            SELECT 'overlap: false example ' || $2::text FROM jsonb_populate_record(NULL::%s, $1)
            WHERE $2[1] = $2[2] OR ((%s) AND (%s)) IS NOT TRUE$q$,
            rel, predicates[part[1]::int + 1], predicates[part[2]::int + 1]) USING example, part;
    ELSIF precise THEN
        RETURN QUERY EXECUTE format(
            $q$SELECT 'overlap: missed ' || r::text FROM %s r WHERE cardinality(matches) > 1 LIMIT 1$q$, rel);
    END IF;
END $$;

CREATE FUNCTION check_determined(rel regclass, columns text[]) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    IF solver_determined_by(columns) THEN
        RETURN QUERY EXECUTE format($q$
            SELECT 'determined: not by %2$s' FROM %1$s GROUP BY %2$s HAVING min(matches) <> max(matches)
            LIMIT 1$q$, rel, array_to_string(columns, ', '));
    END IF;
END $$;

-- "planned" and "executed" are the solver's answers, without and with parameters.
CREATE FUNCTION check_prune(rel regclass, clause text, precise boolean, planned int[], executed int[])
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    needed int[];
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT DISTINCT unnest(matches) FROM %s WHERE %s)', rel, clause) INTO needed;
    RETURN QUERY
        SELECT format('%s: %s gives %s when %s, but needs %s',
                      CASE WHEN kept @> needed THEN 'precise' ELSE 'sound' END, clause, kept, stage, needed)
        FROM (VALUES ('planned', planned), ('executed', executed)) v (stage, kept)
        WHERE NOT kept @> needed OR (precise AND NOT kept <@ needed);
END $$;
