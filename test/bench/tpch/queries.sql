-- 22 TPC-H-shaped queries.  Each joins, groups and nests as TPC-H's query of
-- its number does, and puts its rows in one order.  They find rows in TPC-H's
-- own data too.

-- 1: many aggregates over nearly all of the largest table
SELECT l_linestatus, l_returnflag, count(*), sum(l_quantity), avg(l_quantity), avg(l_discount),
	sum(l_extendedprice), avg(l_extendedprice), sum((1 - l_discount) * l_extendedprice),
	sum((1 - l_discount) * (1 + l_tax) * l_extendedprice)
FROM lineitem
WHERE l_shipdate < '1998-08-20'
GROUP BY 1, 2
ORDER BY 1, 2;

-- 2: a correlated minimum over a join
SELECT p_partkey, p_mfgr, n_name, s_name, s_acctbal, s_phone, s_address, s_comment
FROM part
	JOIN partsupp ON ps_partkey = p_partkey
	JOIN supplier ON s_suppkey = ps_suppkey
	JOIN nation ON n_nationkey = s_nationkey
	JOIN region ON r_regionkey = n_regionkey
WHERE r_name = 'ASIA' AND p_type LIKE '% TIN' AND p_size = 32
	AND ps_supplycost = (
		SELECT min(offer.ps_supplycost)
		FROM partsupp offer
			JOIN supplier rival ON rival.s_suppkey = offer.ps_suppkey
			JOIN nation home ON home.n_nationkey = rival.s_nationkey
			JOIN region area ON area.r_regionkey = home.n_regionkey
		WHERE offer.ps_partkey = p_partkey AND area.r_name = 'ASIA')
ORDER BY s_acctbal DESC, s_suppkey, p_partkey
LIMIT 100;

-- 3: the top groups of a chain of three tables
SELECT o_orderkey, o_orderdate, o_shippriority, sum((1 - l_discount) * l_extendedprice) AS unshipped
FROM orders
	JOIN customer ON c_custkey = o_custkey
	JOIN lineitem ON l_orderkey = o_orderkey
WHERE c_mktsegment = 'MACHINERY' AND o_orderdate < '1995-05-02' AND l_shipdate > '1995-05-02'
GROUP BY 1, 2, 3
ORDER BY unshipped DESC, o_orderkey
LIMIT 10;

-- 4: a semijoin of a parent with its children
SELECT o_orderpriority, count(*)
FROM orders
WHERE o_orderdate BETWEEN '1996-04-01' AND '1996-06-30'
	AND EXISTS (SELECT FROM lineitem WHERE l_orderkey = o_orderkey AND l_receiptdate > l_commitdate)
GROUP BY 1
ORDER BY 1;

-- 5: a cycle of joins
SELECT n_name, sum((1 - l_discount) * l_extendedprice) AS domestic
FROM region
	JOIN nation ON n_regionkey = r_regionkey
	JOIN customer ON c_nationkey = n_nationkey
	JOIN orders ON o_custkey = c_custkey
	JOIN lineitem ON l_orderkey = o_orderkey
	JOIN supplier ON s_suppkey = l_suppkey AND s_nationkey = c_nationkey
WHERE r_name = 'EUROPE' AND o_orderdate BETWEEN '1996-01-01' AND '1996-12-31'
GROUP BY 1
ORDER BY domestic DESC, n_name;

-- 6: a selective scan
SELECT sum(l_discount * l_extendedprice)
FROM lineitem
WHERE l_quantity <= 25 AND l_discount BETWEEN 0.02 AND 0.04 AND l_shipdate BETWEEN '1997-01-01' AND '1997-12-31';

-- 7: a disjunction over the two ends of a chain
SELECT seller.n_name, buyer.n_name, extract(year FROM l_shipdate), sum((1 - l_discount) * l_extendedprice)
FROM nation seller
	JOIN supplier ON s_nationkey = seller.n_nationkey
	JOIN lineitem ON l_suppkey = s_suppkey
	JOIN orders ON o_orderkey = l_orderkey
	JOIN customer ON c_custkey = o_custkey
	JOIN nation buyer ON buyer.n_nationkey = c_nationkey
WHERE l_shipdate BETWEEN '1993-01-01' AND '1994-12-31'
	AND (seller.n_name = 'JAPAN' AND buyer.n_name = 'PERU' OR seller.n_name = 'PERU' AND buyer.n_name = 'JAPAN')
GROUP BY 1, 2, 3
ORDER BY 1, 2, 3;

-- 8: eight tables, of which one is very selective
SELECT extract(year FROM o_orderdate),
	sum(CASE seller.n_name WHEN 'INDIA' THEN (1 - l_discount) * l_extendedprice ELSE 0 END)
		/ sum((1 - l_discount) * l_extendedprice)
FROM lineitem
	JOIN part ON p_partkey = l_partkey
	JOIN supplier ON s_suppkey = l_suppkey
	JOIN nation seller ON seller.n_nationkey = s_nationkey
	JOIN orders ON o_orderkey = l_orderkey
	JOIN customer ON c_custkey = o_custkey
	JOIN nation buyer ON buyer.n_nationkey = c_nationkey
	JOIN region ON r_regionkey = buyer.n_regionkey
WHERE p_type = 'SMALL PLATED COPPER' AND r_name = 'ASIA' AND o_orderdate BETWEEN '1996-01-01' AND '1997-12-31'
GROUP BY 1
ORDER BY 1;

-- 9: large joins on different keys, filtered only by a pattern
SELECT n_name, extract(year FROM o_orderdate), sum((1 - l_discount) * l_extendedprice - l_quantity * ps_supplycost)
FROM lineitem
	JOIN orders ON o_orderkey = l_orderkey
	JOIN partsupp ON ps_partkey = l_partkey AND ps_suppkey = l_suppkey
	JOIN part ON p_partkey = l_partkey
	JOIN supplier ON s_suppkey = l_suppkey
	JOIN nation ON n_nationkey = s_nationkey
WHERE p_name LIKE '%olive%'
GROUP BY 1, 2
ORDER BY 1, 2;

-- 10: the top groups, with wide keys
SELECT c_custkey, c_name, n_name, c_phone, c_address, c_acctbal, c_comment,
	sum((1 - l_discount) * l_extendedprice) AS refunded
FROM lineitem
	JOIN orders ON o_orderkey = l_orderkey
	JOIN customer ON c_custkey = o_custkey
	JOIN nation ON n_nationkey = c_nationkey
WHERE l_returnflag = 'R' AND o_orderdate BETWEEN '1994-04-01' AND '1994-06-30'
GROUP BY 1, 2, 3, 4, 5, 6, 7
ORDER BY refunded DESC, c_custkey
LIMIT 20;

-- 11: groups held against an aggregate of the same join
SELECT ps_partkey, sum(ps_availqty * ps_supplycost) AS stock
FROM nation
	JOIN supplier ON s_nationkey = n_nationkey
	JOIN partsupp ON ps_suppkey = s_suppkey
WHERE n_name = 'KENYA'
GROUP BY 1
HAVING sum(ps_availqty * ps_supplycost) > (
	SELECT 3 * avg(ps_availqty * ps_supplycost)
	FROM nation
		JOIN supplier ON s_nationkey = n_nationkey
		JOIN partsupp ON ps_suppkey = s_suppkey
	WHERE n_name = 'KENYA')
ORDER BY stock DESC, ps_partkey;

-- 12: conditional counts over a parent and its children
SELECT l_shipmode, sum(CASE WHEN o_orderpriority < '3' THEN 1 ELSE 0 END),
	sum(CASE WHEN o_orderpriority >= '3' THEN 1 ELSE 0 END)
FROM lineitem
	JOIN orders ON o_orderkey = l_orderkey
WHERE l_shipmode IN ('RAIL', 'TRUCK') AND l_receiptdate BETWEEN '1996-01-01' AND '1996-12-31'
	AND l_commitdate > l_shipdate AND l_receiptdate > l_commitdate
GROUP BY 1
ORDER BY 1;

-- 13: groups of groups of an outer join
SELECT placed, count(*)
FROM (
	SELECT count(o_orderkey) AS placed
	FROM customer
		LEFT JOIN orders ON o_custkey = c_custkey AND o_comment NOT LIKE '%pending%deposits%'
	GROUP BY c_custkey) per_customer
GROUP BY 1
ORDER BY 2 DESC, 1;

-- 14: a share of a join that is filtered on its large side
SELECT sum(CASE WHEN p_type LIKE 'ECONOMY %' THEN (1 - l_discount) * l_extendedprice ELSE 0 END)
	/ sum((1 - l_discount) * l_extendedprice)
FROM part
	JOIN lineitem ON l_partkey = p_partkey
WHERE l_shipdate BETWEEN '1997-03-01' AND '1997-03-31';

-- 15: a grouped WITH query that is used twice
WITH sales AS (
	SELECT l_suppkey AS seller, sum((1 - l_discount) * l_extendedprice) AS amount
	FROM lineitem
	WHERE l_shipdate BETWEEN '1994-07-01' AND '1994-09-30'
	GROUP BY 1)
SELECT s_suppkey, s_name, s_phone, s_address, amount
FROM sales
	JOIN supplier ON s_suppkey = seller
WHERE amount = (SELECT max(amount) FROM sales)
ORDER BY 1;

-- 16: NOT IN, and distinct counts of many groups
SELECT p_type, p_brand, p_size, count(DISTINCT ps_suppkey) AS sources
FROM part
	JOIN partsupp ON ps_partkey = p_partkey
WHERE p_size IN (2, 7, 11, 20, 28, 33, 41, 47) AND p_brand <> 'Brand#12' AND p_type NOT LIKE 'LARGE BRUSHED %'
	AND ps_suppkey NOT IN (SELECT s_suppkey FROM supplier WHERE s_comment LIKE '%Complaints%')
GROUP BY 1, 2, 3
ORDER BY sources DESC, 1, 2, 3;

-- 17: a correlated average over the largest table
SELECT sum(small.l_extendedprice)
FROM part
	JOIN lineitem small ON small.l_partkey = p_partkey
WHERE p_container = 'LG JAR' AND p_brand = 'Brand#41'
	AND small.l_quantity < (SELECT avg(usual.l_quantity) / 4 FROM lineitem usual WHERE usual.l_partkey = p_partkey);

-- 18: a semijoin with a few of very many groups
SELECT o_orderkey, o_totalprice, o_orderdate, c_custkey, c_name, sum(l_quantity)
FROM orders
	JOIN customer ON c_custkey = o_custkey
	JOIN lineitem ON l_orderkey = o_orderkey
WHERE o_orderkey IN (SELECT l_orderkey FROM lineitem GROUP BY 1 HAVING sum(l_quantity) >= 290)
GROUP BY 1, 2, 3, 4, 5
ORDER BY o_totalprice DESC, o_orderkey
LIMIT 100;

-- 19: a disjunction whose every arm names both tables
SELECT sum((1 - l_discount) * l_extendedprice)
FROM part, lineitem
WHERE l_partkey = p_partkey AND l_shipinstruct = 'COLLECT COD' AND l_shipmode IN ('MAIL', 'SHIP')
		AND p_brand = 'Brand#15' AND p_container IN ('SM BAG', 'SM BOX', 'SM CAN', 'SM JAR')
		AND p_size <= 8 AND l_quantity BETWEEN 3 AND 13
	OR l_partkey = p_partkey AND l_shipinstruct = 'COLLECT COD' AND l_shipmode IN ('MAIL', 'SHIP')
		AND p_brand = 'Brand#32' AND p_container IN ('LG BAG', 'LG BOX', 'LG CAN', 'LG JAR')
		AND p_size <= 12 AND l_quantity BETWEEN 18 AND 28
	OR l_partkey = p_partkey AND l_shipinstruct = 'COLLECT COD' AND l_shipmode IN ('MAIL', 'SHIP')
		AND p_brand = 'Brand#54' AND p_container IN ('JUMBO BAG', 'JUMBO BOX', 'JUMBO CAN', 'JUMBO JAR')
		AND p_size <= 16 AND l_quantity BETWEEN 35 AND 45;

-- 20: nested semijoins, and a sum correlated by two columns
SELECT s_suppkey, s_name, s_address
FROM supplier
	JOIN nation ON n_nationkey = s_nationkey
WHERE n_name = 'FRANCE' AND s_suppkey IN (
	SELECT ps_suppkey
	FROM partsupp
	WHERE ps_partkey IN (SELECT p_partkey FROM part WHERE p_name LIKE 'navy %')
		AND ps_availqty > (
			SELECT sum(l_quantity) / 2
			FROM lineitem
			WHERE l_suppkey = ps_suppkey AND l_partkey = ps_partkey
				AND l_shipdate BETWEEN '1996-01-01' AND '1996-12-31'))
ORDER BY 1;

-- 21: a semijoin and an anti join of the largest table with itself
SELECT s_name, count(*) AS delays
FROM nation
	JOIN supplier ON s_nationkey = n_nationkey
	JOIN lineitem late ON late.l_suppkey = s_suppkey
	JOIN orders ON o_orderkey = late.l_orderkey
WHERE n_name = 'JORDAN' AND o_orderstatus = 'F' AND late.l_commitdate < late.l_receiptdate
	AND EXISTS (
		SELECT FROM lineitem other
		WHERE other.l_orderkey = late.l_orderkey AND other.l_suppkey <> late.l_suppkey)
	AND NOT EXISTS (
		SELECT FROM lineitem other
		WHERE other.l_orderkey = late.l_orderkey AND other.l_suppkey <> late.l_suppkey
			AND other.l_commitdate < other.l_receiptdate)
GROUP BY 1
ORDER BY delays DESC, s_name
LIMIT 100;

-- 22: an anti join, and a scalar subquery
SELECT left(c_phone, 2), count(*), sum(c_acctbal)
FROM customer
WHERE left(c_phone, 2) IN ('11', '14', '19', '22', '26', '27', '33')
	AND NOT EXISTS (SELECT FROM orders WHERE o_custkey = c_custkey)
	AND c_acctbal > (
		SELECT avg(c_acctbal)
		FROM customer
		WHERE left(c_phone, 2) IN ('11', '14', '19', '22', '26', '27', '33') AND c_acctbal > 0)
GROUP BY 1
ORDER BY 1;
