# Queries of shapes that DDB::RandomQuery makes seldom or never.
#
# A, B and C stand for tables, and KEY for a column that may place rows.  Order
# counts in one that ends in an ORDER BY.

package DDB::Templates;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';

our @EXPORT = qw(templates);

my @templates = map { /^([^#\n].*)/ } <DATA>;

sub templates
{
	return @templates;
}

1;

__DATA__
# Few columns, or none.
SELECT count(*) FROM A a, B b
SELECT a.id FROM A a, B b WHERE b.n = $1
SELECT FROM A a JOIN B b ON a.KEY = b.KEY
SELECT count(*) FROM A a FULL JOIN B b ON a.KEY = b.KEY
SELECT count(*) FROM A a FULL JOIN B b ON false
SELECT a.id, b.x FROM A a LEFT JOIN (SELECT 1 x FROM B WHERE n = $1) b ON true
SELECT a.id FROM A a WHERE EXISTS (SELECT FROM B b WHERE b.n = $1)
SELECT count(*) FROM (SELECT FROM A GROUP BY KEY) a, (SELECT FROM B LIMIT 3) b
SELECT count(*) FROM (SELECT count(*) FROM A WHERE KEY = $1) a
SELECT 1 FROM A WHERE KEY = $1 HAVING true
SELECT 1 FROM A GROUP BY ()
SELECT $1, count(*) FROM A WHERE n > $1 GROUP BY 1
SELECT DISTINCT 1 FROM A a JOIN B b ON a.KEY = b.KEY
SELECT FROM A EXCEPT SELECT FROM B WHERE n = $1

# Groups.
SELECT count(*), sum(n) FROM A WHERE KEY = $1 GROUP BY KEY
SELECT count(*), min(b.n) FROM A a LEFT JOIN B b ON a.KEY = b.KEY WHERE a.KEY = $1
SELECT count(*) FROM A GROUP BY s COLLATE caseless
SELECT count(DISTINCT s COLLATE caseless), count(DISTINCT 1), count(DISTINCT (n, KEY)) FROM A
SELECT count(DISTINCT a.KEY), count(DISTINCT b.KEY), sum(b.n) FROM A a FULL JOIN B b ON a.KEY = b.KEY
SELECT count(DISTINCT id), count(DISTINCT ref), sum(DISTINCT big), count(DISTINCT flag) FROM A
SELECT flag, count(DISTINCT KEY), array_agg(DISTINCT mood), avg(n) FROM A GROUP BY 1
SELECT avg(DISTINCT KEY), count(DISTINCT KEY) FILTER (WHERE flag) FROM A
SELECT flag, sum(DISTINCT KEY) FROM A GROUP BY ROLLUP (flag)
SELECT b.KEY, count(*) FROM A a LEFT JOIN B b ON a.KEY = b.KEY GROUP BY 1
SELECT n, mood, count(DISTINCT KEY), GROUPING(n, mood) FROM A GROUP BY CUBE (n, mood) HAVING n IS NULL OR count(*) > 1
SELECT n, n + 1, count(*) FROM A WHERE KEY = $1 GROUP BY GROUPING SETS (n, n + 1, ())
SELECT n, max(n), count(n), sum(n + 1) FILTER (WHERE n > 2) FROM A GROUP BY ROLLUP (n)
SELECT x, count(*) FROM (SELECT 1 x, n FROM A) a GROUP BY GROUPING SETS (x, n)
SELECT rank(3) WITHIN GROUP (ORDER BY n), mode() WITHIN GROUP (ORDER BY s) FROM A GROUP BY KEY
SELECT KEY, jsonb_agg(n ORDER BY n), every(flag), range_agg(int4range(0, n)) FROM A GROUP BY 1
SELECT (SELECT max(a.n) + count(*) FROM B b WHERE b.n = min(a.n)) FROM A a GROUP BY a.KEY
SELECT sum((SELECT count(*) FROM B b WHERE b.KEY = a.KEY)) FROM A a GROUP BY n
SELECT sum(100 / n) FILTER (WHERE n <> 0), count(DISTINCT 100 / n) FILTER (WHERE n <> 0) FROM A
SELECT 100 / n FROM A GROUP BY n HAVING n <> 0 AND count(*) > 0
SELECT max(c), avg(c) FROM (SELECT count(b.id) c FROM A a LEFT JOIN B b ON a.KEY = b.KEY GROUP BY a.n) s
SELECT n, count(*), avg(id) FROM (SELECT n, id FROM A UNION ALL SELECT 1, ref FROM B UNION ALL SELECT n, 2 FROM C) u GROUP BY ROLLUP (1)

# DISTINCT, with keys that are not shown.
SELECT DISTINCT n FROM A GROUP BY n, KEY
SELECT DISTINCT count(*) FROM A GROUP BY KEY ORDER BY 1 DESC
SELECT DISTINCT count(*) OVER (PARTITION BY id, ref, big), flag FROM A ORDER BY 2, 1 LIMIT 4
SELECT DISTINCT id, sum(n) OVER (PARTITION BY id ORDER BY flag) FROM A
SELECT count(*) FROM (SELECT DISTINCT KEY, n FROM A) a JOIN B b ON a.n = b.n
SELECT DISTINCT ON (KEY, n) n FROM A
SELECT * FROM (SELECT DISTINCT ON (n, mood) mood, n FROM A ORDER BY mood DESC) d
SELECT DISTINCT ON (mood) n FROM A ORDER BY mood DESC, s COLLATE english, n LIMIT 2 OFFSET 1
SELECT DISTINCT ON (a.id) b.n FROM A a JOIN B b ON a.id = b.KEY ORDER BY a.id, b.n DESC
SELECT DISTINCT ON (id) count(*) FROM A GROUP BY id, flag ORDER BY id, count(*) DESC
SELECT DISTINCT n + 1, n FROM A WHERE n = $1 ORDER BY 1 LIMIT 1

# Windows.
SELECT id, sum(sum(n)) OVER (PARTITION BY id), rank() OVER (PARTITION BY id ORDER BY count(*)) FROM A GROUP BY id, flag
SELECT sum(n) OVER w, count(*) OVER (w ORDER BY day RANGE '2 days' PRECEDING) FROM A WINDOW w AS (PARTITION BY KEY)
SELECT count(*) OVER (), rank() OVER (ORDER BY n) FROM A WHERE KEY = $1
SELECT n FROM (SELECT n, count(s) OVER (PARTITION BY KEY) c FROM A) w WHERE c = 1
SELECT * FROM (SELECT n, rank() OVER (PARTITION BY id ORDER BY n) r, count(*) OVER (PARTITION BY id) c FROM A) w WHERE r <= 1 AND c > 0
SELECT * FROM (SELECT rank() OVER (PARTITION BY KEY ORDER BY n) r, dense_rank() OVER (PARTITION BY KEY ORDER BY s) d FROM A) w WHERE r < 2 AND 2 >= d
SELECT * FROM (SELECT DISTINCT rank() OVER (PARTITION BY KEY ORDER BY n) r FROM A) w WHERE r < $1
SELECT a.n, w.r FROM A a LEFT JOIN (SELECT id, rank() OVER (PARTITION BY id ORDER BY n) r FROM B) w ON a.KEY = w.id AND w.r = 1
SELECT n FROM A ORDER BY count(*) OVER (PARTITION BY KEY) DESC, n LIMIT 5

# Sorts and limits.
SELECT n FROM A ORDER BY n USING >, n LIMIT 3 OFFSET NULL
SELECT s FROM A ORDER BY s USING ~>~ LIMIT 4
SELECT n FROM A ORDER BY n OFFSET $1
SELECT n FROM A ORDER BY n LIMIT (SELECT count(*) FROM B WHERE n = $1)
SELECT n FROM A ORDER BY n LIMIT 9223372036854775807 OFFSET 3
SELECT count(*) FROM (SELECT * FROM A LIMIT 4) a JOIN (SELECT * FROM B OFFSET 2) b ON true
SELECT count(*) FROM (SELECT n FROM A ORDER BY n OFFSET 2 FETCH FIRST 2 ROWS WITH TIES) a
SELECT array_agg(n) FROM (SELECT n FROM A WHERE KEY = $1 OR KEY = 3 ORDER BY n DESC LIMIT 5) a
SELECT string_agg(s, ',') FROM (SELECT s FROM A ORDER BY s) a
SELECT ARRAY(SELECT b.n FROM B b WHERE b.mood = a.mood ORDER BY b.n) FROM A a
SELECT a.id, l.n FROM A a, LATERAL (SELECT n FROM B ORDER BY n LIMIT a.grade % 3) l
SELECT n, s FROM A UNION ALL SELECT 7, code FROM B UNION ALL SELECT id, NULL FROM C ORDER BY 2 DESC, 1 LIMIT 6 OFFSET $1
SELECT (n, s) FROM A ORDER BY 1 LIMIT 3

# The first rows, locked.
SELECT n, id FROM (SELECT * FROM A ORDER BY n DESC, id LIMIT 4 FOR UPDATE) a
SELECT s FROM (SELECT s FROM A WHERE KEY > $1 ORDER BY s NULLS FIRST OFFSET 2 LIMIT 5 FOR SHARE SKIP LOCKED) a
SELECT count(*) FROM (SELECT FROM A ORDER BY day, mood FETCH FIRST 2 ROWS WITH TIES FOR UPDATE) a
SELECT a.id, l.n FROM A a, LATERAL (SELECT n FROM B WHERE ref = a.KEY ORDER BY n LIMIT 2 FOR UPDATE) l

# Recursions that follow a key.
WITH RECURSIVE w AS (SELECT id::bigint, 0 depth FROM A WHERE n = $1 UNION ALL SELECT b.ref, depth + 1 FROM w LEFT JOIN B b ON b.id = w.id AND b.flag WHERE depth < 3) TABLE w
WITH RECURSIVE w AS (SELECT $1::bigint k, 0 depth UNION ALL SELECT b.ref::bigint, depth + 1 FROM w JOIN B b ON b.id = k WHERE depth < 3) CYCLE k SET looped USING path TABLE w
WITH RECURSIVE w AS (SELECT $1::bigint k UNION SELECT k + 1 FROM w WHERE EXISTS (SELECT FROM A WHERE id = k)) TABLE w
SELECT a.id, (WITH RECURSIVE w AS (SELECT a.ref::bigint k UNION SELECT b.ref FROM w JOIN B b ON b.id = k AND b.n <> a.n) SELECT sum(k) FROM w) FROM A a

# Subqueries.
SELECT a.id, CASE WHEN a.n > 99 THEN (SELECT n FROM C) END FROM A a JOIN B b ON a.KEY = b.KEY
SELECT a.id + (SELECT n FROM C) FROM A a JOIN B b ON a.KEY = b.KEY AND a.n + b.n > 99
SELECT sum(CASE WHEN n > 99 THEN (SELECT n FROM C) ELSE 1 END) FROM A
SELECT a.id, (SELECT count(*) FROM B b WHERE b.KEY = a.KEY AND b.s::name = a.code) FROM A a
SELECT a.id, (SELECT count(*) FROM B b WHERE b.s = a.s COLLATE caseless) FROM A a
SELECT a.id, (SELECT coalesce(max(b.n), -1) + count(*) FROM B b WHERE b.KEY = a.KEY AND b.ref = a.n) FROM A a
SELECT (SELECT count(*) FROM C c WHERE c.KEY = b.KEY) FROM A a LEFT JOIN B b ON a.KEY = b.KEY WHERE b.n IS NULL
SELECT (SELECT count(*) FROM C c WHERE c.KEY = id) IS NULL, id FROM A a FULL JOIN B b USING (id)
SELECT (SELECT max(c.n) FROM (SELECT n, KEY k FROM C) c WHERE c.k = id) FROM A a FULL JOIN B b USING (id)
SELECT (SELECT 5 FROM B b WHERE b.KEY = a.KEY LIMIT 1), EXISTS (SELECT FROM C c WHERE c.KEY = a.KEY) FROM A a
SELECT (SELECT b FROM B b WHERE b.id = a.KEY ORDER BY b::text LIMIT 1) FROM A a
SELECT (SELECT (SELECT count(*) FROM C c WHERE c.KEY = b.KEY AND c.n <> a.n) FROM B b WHERE b.KEY = a.KEY ORDER BY 1 LIMIT 1) FROM A a
SELECT n FROM A a ORDER BY (SELECT sum(b.n) FROM B b WHERE b.KEY = a.KEY), n LIMIT 5
SELECT DISTINCT rank() OVER (PARTITION BY (SELECT max(b.n) FROM B b WHERE b.KEY = a.KEY) ORDER BY n) FROM A a
SELECT (SELECT max(b.n) FROM B b WHERE b.KEY = a.KEY), count(*) FROM A a GROUP BY 1
WITH w AS MATERIALIZED (SELECT KEY k, n FROM A) SELECT id FROM B b WHERE n > (SELECT avg(n) FROM w WHERE k = b.KEY) AND ref NOT IN (SELECT n FROM w WHERE n > 9)
SELECT id FROM A a WHERE KEY NOT IN (SELECT id FROM B WHERE n = $1)
SELECT id FROM A a WHERE (SELECT count(*) FROM B b WHERE b.KEY NOT IN (SELECT c.KEY FROM C c WHERE c.n = a.n)) > 20
SELECT a.id FROM A a LEFT JOIN B b ON a.KEY = b.KEY WHERE b.id IS NULL
SELECT a.id, b.n FROM A a LEFT JOIN B b ON a.id = b.ref WHERE b.ref IS NULL
SELECT a.id, b FROM A a LEFT JOIN B b ON a.KEY = b.KEY
SELECT s FROM A a, LATERAL (SELECT a.n x, b.id FROM B b WHERE b.KEY = a.KEY) l LEFT JOIN (SELECT id, 1 y FROM C) c USING (id) WHERE x > coalesce(y, 3)
SELECT a.id, l.x FROM A a LEFT JOIN LATERAL (SELECT coalesce(a.n, b.n) x FROM B b JOIN C c ON b.KEY = c.KEY WHERE b.n = 1) l ON true
SELECT count(*), sum(x) FROM A a LEFT JOIN (SELECT id, coalesce(y, 2) x FROM B LEFT JOIN (SELECT ref, 1 y FROM C) c ON c.ref = id) b ON b.id = a.KEY
SELECT a.flag, count(*) FROM A a JOIN B b ON a.KEY = b.KEY AND random() < 2 GROUP BY 1
