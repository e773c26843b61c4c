-- Fills the eight tables with TPC-H-shaped data, at psql's variable "scale".
-- Sizes, row widths and selectivities are close to TPC-H's, but the rows are
-- not its rows.  Each value is a hash of its key, so every run gets the same.

SELECT greatest(10000 * :scale, 4)::int AS suppliers, greatest(150000 * :scale, 3)::int AS customers,
	ceil(200000 * :scale)::int AS parts, ceil(1500000 * :scale)::int AS orders
\gset

BEGIN;
CREATE SCHEMA generator;
SET LOCAL search_path = generator, public;

-- Draws with different salts are independent.
CREATE FUNCTION draw(key int, salt int, low int, high int) RETURNS int IMMUTABLE
	RETURN low + (hashint4extended(key, salt) >> 20 & 2147483647)::int % (high - low + 1);

CREATE FUNCTION one_of(key int, salt int, choices text[]) RETURNS text IMMUTABLE
	RETURN choices[draw(key, salt, 1, cardinality(choices))];

SELECT string_agg(one_of(n, 0, '{pending,deposits,special,requests,the,of,and,with,before,after,late,early,
	crate,pallet,depot,driver,invoice,signed,checked,held,sent,returned,damaged,sealed,counted,weighed,
	north,south,gate,dock,morning,evening,please,call,ahead,leave,at,desk,fragile,heavy,
	keep,dry,upright,cool,label,missing,paid,due}'), ' ') AS words
FROM generate_series(1, 20000) n
\gset

CREATE FUNCTION prose(key int, salt int, shortest int, longest int) RETURNS text IMMUTABLE
	RETURN encode(substr(:'words'::bytea, draw(key, salt, 1, 100000), draw(key, -salt, shortest, longest)), 'escape');

CREATE FUNCTION phone(key int, nation int) RETURNS text IMMUTABLE
	RETURN (10 + nation)::text || '-' || draw(key, 1, 100, 999)::text || '-' || draw(key, 2, 100, 999)::text
		|| '-' || draw(key, 3, 1000, 9999)::text;

CREATE FUNCTION colour(key int, salt int) RETURNS text IMMUTABLE
	RETURN one_of(key, salt, '{amber,ash,azure,beige,black,blue,bronze,brown,buff,cherry,coral,cream,cyan,ebony,
		fawn,gold,green,grey,indigo,ivory,jade,khaki,lemon,lilac,lime,maroon,mauve,mint,navy,ochre,olive,orange,
		peach,pearl,pink,plum,purple,red,rose,ruby,rust,sage,sand,sepia,slate,tan,teal,umber,violet,white}');

CREATE FUNCTION price(part int) RETURNS numeric IMMUTABLE
	RETURN draw(part, 4, 90000, 200000) * 0.01;

-- Each part has four suppliers, numbered from 0.
CREATE FUNCTION supplier_of(part int, which int) RETURNS int IMMUTABLE
	RETURN (draw(part, 5, 0, :suppliers - 1) + which * (:suppliers / 4)) % :suppliers + 1;

CREATE FUNCTION ordered_on(key int) RETURNS date IMMUTABLE
	RETURN date '1992-01-01' + draw(key, 6, 0, 2400);

INSERT INTO region
SELECT n - 1, name, prose(n::int, 10, 30, 110)
FROM unnest('{AFRICA,AMERICA,ASIA,EUROPE,MIDDLE EAST}'::text[]) WITH ORDINALITY listed (name, n);

INSERT INTO nation
SELECT n - 1, name, (n - 1) % 5, prose(n::int, 11, 30, 110)
FROM unnest('{KENYA,CANADA,JAPAN,FRANCE,JORDAN,GHANA,PERU,INDIA,ROMANIA,OMAN,MOROCCO,CHILE,VIETNAM,SPAIN,QATAR,
	SENEGAL,MEXICO,NEPAL,NORWAY,EGYPT,ZAMBIA,BRAZIL,KOREA,POLAND,LEBANON}'::text[]) WITH ORDINALITY listed (name, n);

INSERT INTO supplier
SELECT n, 'Supplier ' || lpad(n::text, 9, '0'), prose(n, 20, 10, 40), nation, phone(-n, nation),
	draw(n, 21, -100000, 1000000) * 0.01,
	prose(n, 22, 25, 80) || CASE WHEN n % 500 = 7 THEN ' Complaints' ELSE '' END
FROM generate_series(1, :suppliers) n, draw(n, 23, 0, 24) nation;

INSERT INTO customer
SELECT n, 'Customer ' || lpad(n::text, 9, '0'), prose(n, 30, 10, 40), nation, phone(n, nation),
	draw(n, 31, -100000, 1000000) * 0.01,
	one_of(n, 32, '{AUTOMOBILE,BUILDING,FURNITURE,HOUSEHOLD,MACHINERY}'), prose(n, 33, 30, 115)
FROM generate_series(1, :customers) n, draw(n, 34, 0, 24) nation;

INSERT INTO part
SELECT n, concat_ws(' ', colour(n, 40), colour(n, 41), colour(n, 42)), 'Maker ' || maker,
	'Brand#' || maker || draw(n, 43, 1, 5),
	concat_ws(' ', one_of(n, 44, '{ECONOMY,LARGE,MEDIUM,PROMO,SMALL,STANDARD}'),
		one_of(n, 45, '{BRUSHED,CAST,FORGED,PLATED,POLISHED}'), one_of(n, 46, '{BRASS,COPPER,NICKEL,STEEL,TIN}')),
	draw(n, 47, 1, 50),
	one_of(n, 48, '{JUMBO,LG,MED,SM,WRAP}') || ' ' || one_of(n, 49, '{BAG,BOX,CAN,CASE,DRUM,JAR,PACK,TUBE}'),
	price(n), prose(n, 50, 5, 22)
FROM generate_series(1, :parts) n, draw(n, 51, 1, 5) maker;

INSERT INTO partsupp
SELECT n, supplier_of(n, which), draw(n * 4 + which, 60, 1, 9999), draw(n * 4 + which, 61, 100, 100000) * 0.01,
	prose(n * 4 + which, 62, 50, 195)
FROM generate_series(1, :parts) n, LATERAL generate_series(0, 3) which
ORDER BY n;

-- OFFSET 0 has each of a line's draws made once.
INSERT INTO lineitem
SELECT n, part, supplier_of(part, draw(key, 70, 0, 3)), line, quantity, quantity * price(part),
	draw(key, 71, 0, 10) * 0.01, draw(key, 72, 0, 8) * 0.01,
	CASE WHEN shipped + transit < '1995-06-15' THEN one_of(key, 73, '{A,R}') ELSE 'N' END,
	CASE WHEN shipped < '1995-06-15' THEN 'F' ELSE 'O' END,
	shipped, ordered_on(n) + draw(key, 74, 30, 90), shipped + transit,
	one_of(key, 75, '{COLLECT COD,LEAVE AT DESK,NONE,SIGN FOR IT}'),
	one_of(key, 76, '{AIR,BARGE,COURIER,MAIL,RAIL,SHIP,TRUCK}'), prose(key, 77, 10, 43)
FROM (SELECT n, line, key, draw(key, 78, 1, :parts) AS part, draw(key, 79, 1, 50) AS quantity,
		ordered_on(n) + draw(key, 80, 1, 120) AS shipped, draw(key, 81, 1, 30) AS transit
	FROM generate_series(1, :orders) n, generate_series(1, draw(n, 82, 1, 7)) line, int4(n * 8 + line) key
	OFFSET 0) drawn;

-- A third of the customers have never ordered.
INSERT INTO orders
SELECT n, draw(n, 90, 0, :customers / 3 - 1) * 3 + draw(n, 91, 1, 2), status, total, ordered_on(n),
	one_of(n, 92, '{1-URGENT,2-HIGH,3-MEDIUM,4-LOW,5-WHENEVER}'), 'Clerk ' || lpad(draw(n, 93, 1, 1000)::text, 9, '0'),
	0, prose(n, 94, 20, 78)
FROM (SELECT l_orderkey AS n, sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) AS total,
		CASE WHEN min(l_linestatus) = max(l_linestatus) THEN min(l_linestatus) ELSE 'P' END AS status
	FROM lineitem GROUP BY 1 ORDER BY 1) summed;

SET LOCAL client_min_messages = warning;
DROP SCHEMA generator CASCADE;
COMMIT;
