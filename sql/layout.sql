-- Predicates must be sound, and must give each row exactly one fragment.
\i test/lib/federate.sql
\set SHOW_CONTEXT never

CREATE TABLE boat (id int PRIMARY KEY, port text, length numeric, built date);
CREATE FUNCTION split(a text, b text) RETURNS void LANGUAGE sql AS $$
    SELECT ddb.distribute('boat', ddb.fragment('a', '{north}', a), ddb.fragment('b', '{south}', b))
$$;

SELECT split('id <', NULL);
SELECT split('true; DROP TABLE boat', NULL);
SELECT split('true) OR (false', NULL);
SELECT split('', NULL);
SELECT split('mast > 1', NULL);
SELECT split('id + 1', NULL);
SELECT split('random() < 0.5', NULL);
SELECT split('built < current_date', NULL);
SELECT split('id IN (SELECT 1)', NULL);
SELECT split('count(*) > 1', NULL);
SELECT split('id = $1', NULL);
SELECT split($$ctid < '(1,1)'$$, NULL);

-- An overlap is shown by a row that fits both fragments.
SELECT split(NULL, NULL);
SELECT split('id <= 10', 'id >= 10');
SELECT split($$port IN ('Oban', 'Wick')$$, $$port = 'Wick' AND length = 7.5$$);
SELECT split('port IS NULL', $$port IS DISTINCT FROM 'Oban'$$);
SELECT count(*) FROM ddb.fragments;

-- No integer lies between these, and NULL is true of neither.
SELECT split('id < 11', 'id > 10');
SELECT split('length < 10', 'NOT length < 10');
INSERT INTO boat VALUES (1, 'Oban', 9), (2, 'Wick', 12);
INSERT INTO boat VALUES (3, 'Mull', NULL);
\echo :SQLSTATE
UPDATE boat SET length = NULL WHERE id = 2;
\echo :SQLSTATE

SELECT split($$port = 'Oban'$$, $$port = 'Mull'$$);
\echo :SQLSTATE
SELECT name, predicate FROM ddb.fragments ORDER BY name;
SELECT * FROM boat ORDER BY id;
