-- 1. At london: each city keeps its own fires, and London a copy of every arson.
CREATE TABLE fire (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    city    text NOT NULL,
    street  text NOT NULL,
    arson   boolean NOT NULL,
    damage  int NOT NULL
);
SELECT ddb.distribute('fire',
    ddb.fragment('man_arson', '{manchester,london}', $$city = 'Manchester' AND arson$$),
    ddb.fragment('man_other', '{manchester}',        $$city = 'Manchester' AND NOT arson$$),
    ddb.fragment('edi_arson', '{edinburgh,london}',  $$city = 'Edinburgh' AND arson$$),
    ddb.fragment('edi_other', '{edinburgh}',         $$city = 'Edinburgh' AND NOT arson$$),
    ddb.fragment('elsewhere', '{london}'));
INSERT INTO fire (city, street, arson, damage)
SELECT city, n || ' Station Road', n % 12 = 0, 500 + n * n * length(city) % 9973
FROM unnest('{London,Manchester,Edinburgh}'::text[]) city, generate_series(1, 1000) n;
SELECT name, sites FROM ddb.fragments ORDER BY name;

-- 2. A query goes only to the sites that can hold its rows.
EXPLAIN (COSTS OFF) SELECT max(damage) FROM fire WHERE city = 'Edinburgh';
SELECT max(damage) FROM fire WHERE city = 'Edinburgh';

-- 3. A query over all sites gives the answer of one server.
SELECT city, count(*) AS fires, count(*) FILTER (WHERE arson) AS arsons, sum(damage) AS damage
FROM fire GROUP BY city ORDER BY city;

-- 4. A transaction over two sites commits at both or at neither.
BEGIN;
INSERT INTO fire (city, street, arson, damage) VALUES ('Manchester', 'Tib Street', false, 12000);
INSERT INTO fire (city, street, arson, damage) VALUES ('Edinburgh', 'Cowgate', false, 45000);
COMMIT;

-- 5. Any site sees the result.
\c :manchester
SELECT ddb.local_site() AS asked_at, city, street, damage FROM fire WHERE damage > 11000 ORDER BY city;
