\set ECHO none
-- For pg_regress: makes the current database site "home" of a federation, with
-- two new databases as "north" and "south".  \c :north goes to one of them.
\set home :DBNAME
\set north :DBNAME _north
\set south :DBNAME _south
SELECT format('host=127.0.0.1 port=%s user=%s dbname=', current_setting('port'), current_user) AS address \gset

CREATE DATABASE :north TEMPLATE template0;
CREATE DATABASE :south TEMPLATE template0;
\c :north
CREATE EXTENSION ddb;
\c :south
CREATE EXTENSION ddb;
\c :home
CREATE EXTENSION ddb;

SELECT ddb.create_federation('home', :'address' || :'home') \gset
SELECT ddb.add_site('north', :'address' || :'north') \gset
SELECT ddb.add_site('south', :'address' || :'south') \gset
\set ECHO all
