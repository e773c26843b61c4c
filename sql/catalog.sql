-- The views that describe sites and layouts.
\i test/lib/federate.sql

SELECT ddb.local_site();
SELECT name, is_local FROM ddb.sites ORDER BY name;

CREATE TABLE farm (id int PRIMARY KEY, county text, acres int);
CREATE TABLE field (id int PRIMARY KEY, farm int REFERENCES farm);
CREATE TABLE crop (name text PRIMARY KEY);
CREATE TABLE harvest (field int, tonnes numeric);
CREATE TABLE notebook (line text);

SELECT ddb.distribute('farm',
    ddb.fragment('upland', '{north,home}', $$county IN ('Fife', 'Moray') AND acres > 10$$),
    ddb.fragment('lowland', '{south}'));
SELECT name, predicate, sites FROM ddb.fragments WHERE relation = 'field'::regclass;

SELECT ddb.distribute_by_parent('field', 'farm');
SELECT ddb.replicate('crop');
SELECT ddb.distribute_by_hash('harvest', 'field', '{north,south}');

-- Every site has the whole catalog, but not the ordinary tables.
\c :south
SELECT ddb.local_site(), to_regclass('notebook');
SELECT name, is_local FROM ddb.sites ORDER BY name;
SELECT relation, name, predicate, columns, replication, sites, parent
FROM ddb.fragments ORDER BY relation::text, name;
SELECT relation, fragment, site, is_primary, state, lag
FROM ddb.copies WHERE relation::text IN ('farm', 'crop') ORDER BY relation::text, fragment, site;

-- A predicate is shown in terms of today's names.
ALTER TABLE farm RENAME acres TO hectares;
\c :north
SELECT predicate FROM ddb.fragments WHERE relation = 'farm'::regclass AND name = 'upland';

SELECT ddb.undistribute('harvest');
DROP TABLE crop;
\c :home
SELECT DISTINCT relation::text FROM ddb.fragments ORDER BY 1;

-- A second federation in the same server is another world.
CREATE DATABASE regress_island TEMPLATE template0;
\c regress_island
CREATE EXTENSION ddb;
SELECT ddb.local_site(), (SELECT count(*) FROM ddb.sites) AS sites;
SELECT ddb.create_federation('north', :'address' || 'regress_island');
SELECT name, is_local FROM ddb.sites;
SELECT count(*) FROM ddb.fragments;
