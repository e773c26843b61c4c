-- Bad arguments get a clear error, and change nothing.
CREATE EXTENSION ddb;
CREATE TABLE item (id int PRIMARY KEY, spot point);
SELECT ddb.replicate('item');
SELECT ddb.add_site('north', 'dbname=north host=127.0.0.1 port=' || current_setting('port'));
DROP EXTENSION ddb;

\i test/lib/federate.sql
\set SHOW_CONTEXT never

SELECT ddb.create_federation('again', :'address' || :'home');
SELECT ddb.add_site(NULL, :'address');
SELECT ddb.add_site('', :'address');
SELECT ddb.add_site(repeat('x', 64), :'address');
SELECT ddb.add_site('east', NULL);
SELECT ddb.add_site('east', 'no equals sign');
SELECT ddb.add_site('east', 'colour=blue');
SELECT ddb.alter_site('east', :'address');
SELECT ddb.remove_site('east');

SELECT ddb.distribute(NULL, ddb.fragment('a', '{home}'));
SELECT ddb.distribute('item', VARIADIC '{}');
SELECT ddb.distribute('item', NULL::ddb.fragment);
SELECT ddb.distribute('item', ddb.fragment(NULL, '{home}'));
SELECT ddb.distribute('item', ddb.fragment('a', '{}'));
SELECT ddb.distribute('item', ddb.fragment('a', '{NULL}'));
SELECT ddb.distribute('item', ddb.fragment('a', '{east}'));
SELECT ddb.distribute('item', ddb.fragment('a', '{north,north}'));
SELECT ddb.distribute('item', ddb.fragment('a', '{home}', 'id < 0'), ddb.fragment('a', '{north}'));
SELECT ddb.distribute('item', ddb.fragment('a', '{home}', replication => 'psychic'));

SELECT ddb.distribute_by_hash('item', 'colour');
SELECT ddb.distribute_by_hash('item', 'spot');
SELECT ddb.distribute_by_hash('item', 'id', '{east}');
SELECT ddb.distribute_by_hash('item', 'id', copies => 0);
SELECT ddb.distribute_by_hash('item', 'id', copies => 4);

CREATE TABLE swap (given int REFERENCES item, taken int REFERENCES item);
CREATE TABLE loner (id int PRIMARY KEY, next int REFERENCES loner);
SELECT ddb.distribute_by_parent('loner', 'item');
SELECT ddb.distribute_by_parent('loner', 'loner');
SELECT ddb.distribute_by_parent('swap', 'item');
SELECT ddb.distribute_by_parent('swap', 'item', 'no_such_key');

CREATE VIEW items AS TABLE item;
CREATE TEMP TABLE scratch (id int);
SELECT ddb.replicate('items');
SELECT ddb.replicate('scratch');
SELECT ddb.replicate('pg_class');
SELECT ddb.undistribute('item');
SELECT * FROM ddb.verify('item');

SELECT (SELECT count(*) FROM ddb.sites) AS sites, (SELECT count(*) FROM ddb.fragments) AS fragments;
