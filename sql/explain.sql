-- EXPLAIN shows the sites asked, the fragments skipped and the SQL sent.
\i test/lib/federate.sql

CREATE TABLE sale (id int PRIMARY KEY, region text, amount int, note text);
CREATE TABLE refund (sale int REFERENCES sale, amount int);
SELECT ddb.distribute('sale',
    ddb.fragment('here', '{home}', $$region = 'H'$$),
    ddb.fragment('up', '{north}', $$region = 'N'$$),
    ddb.fragment('down', '{south,north}', $$region = 'S'$$));
SELECT ddb.distribute_by_parent('refund', 'sale');

-- This site only: PostgreSQL's own plan.
EXPLAIN (COSTS OFF) SELECT amount FROM sale WHERE region = 'H';

-- One other site: the whole statement goes there.
EXPLAIN (COSTS OFF) SELECT sum(amount) FROM sale WHERE region = 'N';
EXPLAIN (COSTS OFF) UPDATE sale SET amount = 0 WHERE region = 'N';

-- Several: each gets the filter, and returns only the columns needed.
EXPLAIN (COSTS OFF) SELECT id FROM sale WHERE amount > 5;
EXPLAIN (COSTS OFF) SELECT id FROM sale WHERE region IN ('H', 'N');
EXPLAIN (COSTS OFF) DELETE FROM sale WHERE amount = 0;

-- None.
EXPLAIN (COSTS OFF) SELECT id FROM sale WHERE region = 'X';

-- Parameters are pruned on when the plan runs.
SET plan_cache_mode = force_generic_plan;
PREPARE by_region(text) AS SELECT amount FROM sale WHERE region = $1;
EXPLAIN (COSTS OFF) EXECUTE by_region('H');
EXPLAIN (COSTS OFF) EXECUTE by_region('N');
