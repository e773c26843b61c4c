-- Chosen cases for solver.pl.  A comment after a statement is its result.
\pset null none
CREATE TABLE t (id int, big bigint, email text, city varchar(20), arson boolean NOT NULL,
    day date, at timestamp, price numeric(6,2), feeling mood, place pair, doc json, tags int[]);
CREATE FUNCTION layout(VARIADIC text[]) RETURNS void LANGUAGE sql AS $$ SELECT solver_build('t', $1) $$;
CREATE FUNCTION "row"(json) RETURNS t LANGUAGE sql AS $$ SELECT json_populate_record(NULL::t, $1) $$;

-- Discrete types leave no gaps.
SELECT layout('id <= 100', 'id BETWEEN 101 AND 200', 'id > 200', NULL);
SELECT solver_prune('id < 201::bigint'); -- {0,1}
SELECT solver_prune('id > 199.5 AND id < 200.5'); -- {1}
SELECT solver_prune('id IS NULL'); -- {3}
SELECT solver_prune('id + big > 5'); -- {0,1,2}
SELECT solver_prune('id = (SELECT 1)'); -- {0,1,2}
SELECT solver_run('id = $1 + 1', 100); -- {1}
SELECT solver_run('id = 1 / $1', 0); -- {0,1,2,3}
SELECT solver_run('id = $1', 5000000000); -- {}
SELECT solver_overlap(); -- none
SELECT solver_determined_by('{id}'), solver_determined_by('{big}'); -- t|f
SELECT solver_is_useful('id = $1'), solver_is_useful('big = $1'), solver_is_useful('id = 1 OR big = 1'); -- t|f|f

-- A comparison that depends on the time zone waits for execution.
SELECT layout($$day < '2020-01-01'$$, $$day >= '2020-01-01'$$);
SELECT solver_prune($$day >= '2020-01-01 00:00+00'::timestamptz$$); -- {0,1}
SELECT solver_run('day >= $1', '2020-01-01 00:00+00'::timestamptz); -- {1}
SET timezone = 'Asia/Tokyo';
SELECT solver_run('day <= $1', '2019-12-31 20:00+00'::timestamptz); -- {0,1}
RESET timezone;
SELECT solver_run('day <= $1', '2019-12-31 20:00+00'::timestamptz); -- {0}

-- On this day 02:30 means 03:30, and so is later than 03:00.
SELECT layout($$at < '2020-03-08 03:00'$$, $$at >= '2020-03-08 03:00'$$);
SELECT solver_run('at > $1', x), solver_run('at < $1', x) FROM CAST('2020-03-08 03:10-07' AS timestamptz) x; -- {0,1}|{0,1}

-- Several predicates cover a clause together.
SELECT layout($$city = 'M' AND arson$$, $$city = 'M' AND NOT arson$$, NULL);
SELECT solver_prune($$city = 'M'$$); -- {0,1}
SELECT solver_prune($$city = 'M' COLLATE "POSIX"$$); -- {0,1}
SELECT solver_prune($$city > 'M' COLLATE "POSIX"$$); -- {0,1,2}
SELECT solver_run('city IN ($1, $2) AND arson', 'M'::varchar, 'M'::varchar); -- {0}

-- Expressions.
SELECT layout('email IS NULL', $$lower(email) < 'n'$$, NULL);
SELECT solver_prune($$email IS NULL$$); -- {0}
SELECT solver_prune($$lower(email) = 'al'$$); -- {1}
SELECT solver_prune($$email IN ('Zed', 'Nora')$$); -- {2}
SELECT solver_run('email = lower($1)', 'AL'::text); -- {1}
SELECT solver_determined_by('{email}'); -- t
SELECT layout('id % 2 = 0 AND id % 3 = 0', $$email LIKE 'a%'$$, '(id + big) % 2 = 1');
SELECT solver_prune($$id IN (2, 3) AND email NOT LIKE 'a%'$$); -- {2}
SELECT solver_prune($$id = 1 AND big BETWEEN 1 AND 1 AND email = 'al'$$); -- {1}
SELECT layout('scale(price) = 2', NULL);
SELECT solver_prune('price = 1'), solver_determined_by('{price}'); -- {0,1}|f

-- Prefixes.
SELECT layout($$email COLLATE "C" < 'ab'$$, $$email COLLATE "C" >= 'ab' AND email COLLATE "C" < 'b'$$, NULL);
SELECT solver_prune($$email LIKE 'ab%x'$$), solver_prune($$email LIKE 'a_c'$$); -- {1}|{0,1}
SELECT solver_prune($$email LIKE '%a'$$), solver_prune($$email LIKE 'a\%b%'$$); -- {0,1,2}|{0}
SELECT solver_prune($$email ^@ 'é'$$), solver_prune($$email NOT LIKE 'b%'$$); -- {2}|{0,1,2}
SELECT layout($$city IN ('Leeds', 'York')$$, $$city = 'London'$$, $$city = 'Bath'$$);
SELECT solver_prune($$city LIKE 'L%'$$), solver_prune($$starts_with(city, 'Y') OR city LIKE 'Bath'$$); -- {0,1}|{0,2}
SELECT layout($$email LIKE 'a%'$$, $$email LIKE 'bc%'$$, $$email LIKE 'd%x'$$, NULL);
SELECT solver_prune($$email LIKE 'ab%'$$), solver_prune($$email LIKE 'b%'$$), solver_prune($$email LIKE 'de%'$$); -- {0}|{1,3}|{2,3}

-- Hashing.
SELECT layout('bucket(big, 3) = 0', 'bucket(big, 3) = 1', 'bucket(big, 3) = 2');
SELECT bool_and(solver_run('big = $1', n) = ARRAY[bucket(n::bigint, 3)]) FROM generate_series(-9, 9) n; -- t
SELECT solver_prune('big IS NULL'); -- {0}
SELECT layout('bucket(price, 2) = 0', 'bucket(price, 2) = 1');
SELECT solver_prune('price = 1') = ARRAY[bucket(1.00, 2)], solver_determined_by('{price}'); -- t|t

-- An expression may fail on a value that no row has, or that a predicate guards.
SELECT layout('id <> 0 AND 100 / id > 5', NULL);
SELECT solver_prune('id = 0'), solver_prune('id = 1'), solver_match("row"('{"id": 0}')); -- {1}|{0}|{1}
SELECT layout($$initial(email) = 'a'$$, NULL);
SELECT solver_prune($$email = 'boom'$$), solver_run('email = $1', 'al'::text); -- {0,1}|{0}

-- A function is checked again for another role, and may use the set itself.
CREATE FUNCTION nested(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN n = 0 THEN 0 ELSE (solver_match("row"(json_build_object('id', n - 1))))[1] END;
END $$;
CREATE FUNCTION match_as(role text, r t) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('role', role, true);
    RETURN solver_match(r);
EXCEPTION WHEN insufficient_privilege THEN
    RETURN 'denied';
END $$;
REVOKE ALL ON FUNCTION nested FROM PUBLIC;
CREATE ROLE visitor;
SELECT layout('(nested(id) + id) % 2 = 0', NULL);
SELECT solver_match("row"('{"id": 2}')), solver_match("row"('{"id": 3}')); -- {1}|{0}
SELECT match_as('none', r), match_as('visitor', r), match_as('none', r) FROM "row"('{"id": 3}') r; -- {0}|denied|{0}

-- Rows, arrays, and a type with no order.
SELECT layout('place IS NULL', 'place IS NOT NULL', NULL);
SELECT solver_match("row"('{"place": {"x": 1}}')), solver_prune('NOT (place IS NULL)'); -- {2}|{1,2}
SELECT layout($$tags < '{2}'$$, $$tags >= '{2}'$$);
SELECT solver_prune($$tags = '{1,5}'$$); -- {0}
SELECT layout('doc IS NULL', $$doc ->> 'k' = 'v'$$, NULL);
SELECT solver_prune('doc IS NULL'), solver_match("row"('{"doc": {"k": "v"}}')); -- {0}|{1}

-- Examples of overlap.
SELECT solver_overlap() FROM layout('price <= 100', 'price >= 100'); -- 0 1 (price) = (100.00)
SELECT solver_overlap() FROM layout('price < 1.02', 'price > 1'); -- 0 1 (price) = (1.01)
SELECT solver_overlap() FROM layout('price < 1.01', 'price > 1'); -- none
SELECT solver_overlap() FROM layout('id IS NULL', NULL, 'arson'); -- 0 2 (id, arson) = (null, t)
SELECT solver_overlap() FROM layout('id % 7 = 3 AND id > 1000', 'id % 11 = 5'); -- 0 1 (id) = (1039)
SELECT solver_overlap() FROM layout('id % 2 = 0', 'id % 4 = 1'); -- none
SELECT solver_overlap() FROM layout('100 / id > 5', 'id < 2'); -- 0 1 (id) = (1)
SELECT solver_overlap() FROM layout($$lower(email) < 'n'$$, $$lower(email) < 'p'$$); -- 0 1 (email) = (0)
SELECT solver_overlap() FROM layout($$email LIKE 'al%'$$, $$email LIKE '%.org'$$); -- 0 1 (email) = (al.org)
SELECT solver_overlap() FROM layout($$feeling > 'low'$$, $$feeling < 'glad'$$); -- 0 1 (feeling) = (calm)
SELECT solver_overlap() FROM layout('extract(year FROM day) = 1993', 'extract(month FROM day) = 3'); -- 0 1 (day) = (1993-03-01)

-- Size: many predicates, long lists, and products too large to multiply out.
SELECT layout(VARIADIC array_agg(format('id / 100 = %s AND big BETWEEN %s0 AND %2$s9', n / 100, n % 100)) || '{NULL}')
FROM generate_series(0, 9999) n;
SELECT solver_prune('id = 1234 AND big IN (567, 1000)'), solver_overlap(); -- {1256,10000}|none
SELECT cardinality(solver_prune('id IN (1, 100) AND big BETWEEN 0 AND 999')); -- 200
SELECT solver_memory() < 40e6; -- t
SELECT layout(format('id IN (%s)', string_agg((2 * n)::text, ', ')), NULL) FROM generate_series(1, 10000) n;
SELECT solver_run('id = ANY ($1)', array_agg(2 * n)), solver_run('id <> ALL ($1)', array_agg(2 * n)) FROM generate_series(1, 10000) n; -- {0}|{1}
SELECT layout(string_agg(format('(id + %s > 9 OR big + %1$s > 9)', n), ' AND '), NULL) FROM generate_series(1, 40) n;
SELECT solver_match("row"('{"id": 1, "big": 9}')), solver_match("row"('{"id": 1, "big": 8}')); -- {0}|{1}
SELECT 1 = ANY (solver_prune('id = 1 AND big = 8')); -- t

-- Use leaves nothing behind in the set.
SELECT layout($$lower(email) = 'a'$$, $$initial(email) = 'b' AND half(id) = 1$$, NULL);
CREATE FUNCTION exercise(n int) RETURNS bigint LANGUAGE sql AS $$
    SELECT solver_match("row"('{"email": "b", "id": 2}')), solver_prune('email = ''boom'' AND id = 2')
    FROM generate_series(1, n);
    SELECT solver_memory()
$$;
SELECT exercise(1) = exercise(1000); -- t
