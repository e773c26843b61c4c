-- What ddb cannot do right is refused with 0A000, and leaves no trace.
\i test/lib/federate.sql
\set VERBOSITY sqlstate

CREATE TABLE tally (id int PRIMARY KEY, site text, n int);
CREATE TABLE parted (id int) PARTITION BY RANGE (id);
CREATE TABLE part PARTITION OF parted DEFAULT;
SELECT ddb.replicate('part');

SELECT count(*) FROM ddb.fragments;

SELECT ddb.distribute('tally', ddb.fragment('a', '{north}', $$site = 'north'$$), ddb.fragment('b', '{south}'));
INSERT INTO tally VALUES (1, 'north', 0), (2, 'south', 0);

BEGIN ISOLATION LEVEL SERIALIZABLE;
SELECT count(*) FROM tally;
PREPARE TRANSACTION 'mine';

BEGIN;
UPDATE tally SET n = 1;
PREPARE TRANSACTION 'mine';

SELECT * FROM tally ORDER BY id;
