# Triggers fire once, in one server's order, wherever the rows are.

use strict;
use warnings FATAL => 'all';

use DDB::Federation;
use Test::More;

my @sites = my ($london, $manchester, $edinburgh) = start_sites();
federate($london, $manchester);
start_oracle();

on_both($london, <<'SQL');
CREATE TABLE trail (id serial, line text);
CREATE TABLE job (id int PRIMARY KEY, city text NOT NULL, pay int, twice int GENERATED ALWAYS AS (pay * 2) STORED);
CREATE TABLE task (id int PRIMARY KEY, job int REFERENCES job ON DELETE CASCADE ON UPDATE CASCADE, edits int DEFAULT 0);
CREATE TABLE memo (job int REFERENCES job ON DELETE SET NULL, body text);
CREATE TABLE ticket (id serial PRIMARY KEY, city text, place bigint);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO trail (line) VALUES (concat_ws(' ', TG_NAME, TG_WHEN, TG_LEVEL, TG_OP, TG_TABLE_NAME, OLD, NEW,
		TG_ARGV[0], pg_trigger_depth(), current_user));
	RETURN CASE WHEN TG_LEVEL = 'ROW' THEN coalesce(NEW, OLD) END;
END $$;
CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	IF NEW.pay = 0 THEN RETURN NULL; END IF;
	NEW.city := lower(NEW.city);
	RETURN NEW;
END $$;
CREATE FUNCTION count_edit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.edits := OLD.edits + 1; RETURN NEW; END';
CREATE FUNCTION compare() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO trail (line) SELECT concat_ws(' ', (SELECT sum(pay) FROM was), sum(pay), (SELECT sum(pay) FROM job)) FROM now;
	RETURN NULL;
END $$;
CREATE TRIGGER a BEFORE INSERT OR UPDATE ON job FOR EACH ROW EXECUTE FUNCTION tidy();
CREATE TRIGGER b AFTER INSERT OR DELETE ON job FOR EACH ROW EXECUTE FUNCTION note('an ''argument''');
CREATE TRIGGER c AFTER UPDATE OF pay ON job FOR EACH ROW WHEN (NEW.twice > OLD.twice) EXECUTE FUNCTION note();
CREATE TRIGGER d BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON job EXECUTE FUNCTION note();
CREATE TRIGGER off AFTER INSERT ON job EXECUTE FUNCTION note();
ALTER TABLE job DISABLE TRIGGER off;
SQL
$london->sql(
	q{SELECT ddb.distribute('trail', ddb.fragment('all', '{manchester}')), ddb.replicate('job')}
);
$london->sql('SELECT ddb.add_site' . $edinburgh->arguments);
$london->sql(<<'SQL');
SELECT ddb.distribute(t, ddb.fragment('m', '{manchester,london}', $$city = 'm'$$), ddb.fragment('l', '{london}', $$city = 'l'$$),
	ddb.fragment('rest', '{edinburgh}')) FROM unnest('{job,ticket}'::regclass[]) t;
SELECT ddb.distribute_by_parent('task', 'job'), ddb.distribute_by_hash('memo', 'body');
SQL
on_both($edinburgh, <<'SQL');
CREATE TRIGGER e AFTER UPDATE ON job REFERENCING OLD TABLE was NEW TABLE now EXECUTE FUNCTION compare();
CREATE TRIGGER f AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON job EXECUTE FUNCTION note();
CREATE TRIGGER a BEFORE UPDATE ON task FOR EACH ROW EXECUTE FUNCTION count_edit();
CREATE TRIGGER b AFTER UPDATE OR DELETE ON task FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER c AFTER UPDATE OR DELETE ON task EXECUTE FUNCTION note();
CREATE TRIGGER a AFTER UPDATE OF job ON memo FOR EACH ROW EXECUTE FUNCTION note();
SQL

# Several rows may come in any order, so only then is the trail sorted.
sub same_trail
{
	my ($site, $order, $script) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	foreach my $sql ($script =~ /\s*(.+?);$/gms)
	{
		same_answer($site, $sql);
		same_answer(
			$site,
			"WITH gone AS (DELETE FROM trail RETURNING *) SELECT line FROM gone ORDER BY $order",
			"the trail of $sql");
	}
	return;
}

foreach my $site (@sites)
{
	same_trail($site, 'id', <<'SQL');
INSERT INTO job VALUES (1, 'M', 1), (2, 'L', 2), (3, 'E', 3), (4, 'E', 0) RETURNING *;
UPDATE job SET pay = 10 WHERE id = 3;
UPDATE job SET pay = 0 WHERE id = 2;
UPDATE job SET city = 'E' WHERE id = 1 RETURNING *;
UPDATE job SET pay = 1 WHERE id = 99;
INSERT INTO job VALUES (2, 'M', 5), (5, 'M', 5) ON CONFLICT (id) DO UPDATE SET pay = 6, city = excluded.city RETURNING *;
MERGE INTO job USING (VALUES (6)) v (id) ON job.id = v.id WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (v.id, 'L', 1);
INSERT INTO job VALUES (1, 'L', 1);
SQL
	same_trail($site, 'line', <<'SQL');
INSERT INTO task SELECT n, n % 3 + 1 FROM generate_series(1, 9) n;
INSERT INTO memo SELECT n % 2 + 1, n FROM generate_series(1, 6) n;
UPDATE job SET pay = pay + 1, city = 'L';
UPDATE job SET id = 30, city = 'M' WHERE id = 3;
TABLE task;
DELETE FROM job WHERE id = 30;
DELETE FROM job WHERE id = 5;
DELETE FROM job WHERE id < 3;
TRUNCATE job CASCADE;
SQL
}
on_both($manchester, "COPY job FROM stdin;\n1\tM\t1\n2\tE\t0\n3\tE\t3\n\\.\n");
same_answers($london, "TABLE job;\nSELECT line FROM trail ORDER BY id;");
is_sound($london, qw(job task memo));

subtest 'a BEFORE trigger sees the rows so far, and may give a key' => sub {
	on_both($london, <<'SQL');
CREATE FUNCTION queue() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	BEGIN
		NEW.place := (SELECT count(*) FROM ticket);
		PERFORM 1 / (NEW.place % 2);
	EXCEPTION WHEN division_by_zero THEN NEW.place := -NEW.place;
	END;
	IF NEW.city = 'again' THEN NEW.id := (SELECT id FROM ticket WHERE city = 'l' LIMIT 1); END IF;
	RETURN NEW;
END $$;
CREATE TRIGGER queue BEFORE INSERT ON ticket FOR EACH ROW EXECUTE FUNCTION queue();
SQL
	same_answers($london, <<'SQL');
INSERT INTO ticket (city) SELECT ('{m,l,e}'::text[])[n % 3 + 1] FROM generate_series(1, 9) n RETURNING city, place;
INSERT INTO ticket (city) VALUES ('again');
CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE ticket SET place = 0 WHERE id <> OLD.id; RETURN OLD; END';
CREATE TRIGGER meddle BEFORE DELETE ON ticket FOR EACH ROW EXECUTE FUNCTION meddle();
DELETE FROM ticket;
SQL
};

subtest 'constraint triggers wait' => sub {
	on_both($london, <<'SQL');
CREATE FUNCTION balanced() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	IF (SELECT sum(pay) FROM job) <> 4 THEN RAISE check_violation; END IF;
	RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER balanced AFTER UPDATE ON job INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION balanced();
SQL
	my ($give, $take) = (
		'UPDATE job SET pay = pay + 1 WHERE id = 1',
		'UPDATE job SET pay = pay - 1 WHERE id = 3');
	same_answers($_, <<"SQL") foreach $london, $edinburgh;
$give;
BEGIN; $give; SAVEPOINT s; $take; SET CONSTRAINTS balanced IMMEDIATE; ROLLBACK TO s; COMMIT;
BEGIN; SAVEPOINT s; $give; ROLLBACK TO s; $give; $take; COMMIT;
BEGIN; $give; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK;
BEGIN; $give; ALTER TABLE job ADD x int; ROLLBACK;
TABLE job;
SQL
	on_both($manchester, 'DROP TRIGGER balanced ON job');
};

subtest 'triggers in the middle of a statement' => sub {
	on_both($london, <<'SQL');
CREATE ROLE keeper;
CREATE TABLE shop (id int PRIMARY KEY, city text);
CREATE TABLE shelf (id int PRIMARY KEY, shop int REFERENCES shop ON DELETE CASCADE, n int);
CREATE TABLE box (shelf int REFERENCES shelf, n int);
CREATE TABLE visit (shop int, city text);
ALTER TABLE shelf OWNER TO keeper;
GRANT ALL ON box, trail, trail_id_seq TO keeper;
CREATE FUNCTION clear() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	CREATE TEMP TABLE IF NOT EXISTS scratch ();
	INSERT INTO trail (line) SELECT count(*) FROM shelf WHERE shop = OLD.shop AND id >= OLD.id;
	DELETE FROM box WHERE shelf + 0 = OLD.id;
	RETURN OLD;
END $$;
CREATE FUNCTION dust() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE box SET n = n + 1; RETURN NEW; END';
CREATE FUNCTION spare() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE FUNCTION locate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.city := city FROM shop WHERE id = NEW.shop; RETURN NEW; END';
CREATE FUNCTION call_in() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO visit VALUES (NEW.id); RETURN NEW; END';
CREATE FUNCTION open_shop() RETURNS int LANGUAGE sql AS 'INSERT INTO shop VALUES (9) RETURNING id';
CREATE TRIGGER a BEFORE DELETE ON shelf FOR EACH ROW EXECUTE FUNCTION clear();
CREATE TRIGGER b BEFORE DELETE ON shelf FOR EACH ROW WHEN (pg_trigger_depth() = 1) EXECUTE FUNCTION note();
CREATE TRIGGER a BEFORE UPDATE ON shop FOR EACH ROW EXECUTE FUNCTION dust();
CREATE TRIGGER a BEFORE INSERT ON visit FOR EACH ROW EXECUTE FUNCTION locate();
DELETE FROM trail;
SQL
	$london->sql(<<'SQL');
SELECT ddb.distribute('shop', ddb.fragment('l', '{london}', $$city = 'l'$$), ddb.fragment('m', '{edinburgh,manchester}', $$city = 'm'$$),
	ddb.fragment('rest', '{edinburgh}')), ddb.distribute_by_parent('shelf', 'shop'), ddb.distribute_by_parent('box', 'shelf');
SQL
	same_trail($london, 'line', <<'SQL');
WITH s AS (INSERT INTO shop VALUES (1, 'e'), (2, 'l'), (3, 'm') RETURNING id) INSERT INTO visit SELECT id FROM s RETURNING *;
INSERT INTO shelf SELECT n, n % 3 + 1 FROM generate_series(1, 6) n; INSERT INTO box SELECT id, 0 FROM shelf;
UPDATE shop SET city = translate(city, 'elm', 'lme');
DELETE FROM shop WHERE id = 2;
BEGIN; DELETE FROM shop WHERE id = 1 AND city = 'l'; SELECT line FROM trail; ROLLBACK;
TABLE box;
DROP TRIGGER b ON shelf; CREATE OR REPLACE TRIGGER a BEFORE DELETE ON shelf FOR EACH ROW EXECUTE FUNCTION spare();
DELETE FROM shop WHERE id = 3;
UPDATE box SET n = 0 RETURNING *;
CREATE TRIGGER b BEFORE UPDATE ON shelf FOR EACH ROW WHEN (NEW.n = 0) EXECUTE FUNCTION spare();
UPDATE shelf SET n = v.n FROM (VALUES (3, 0), (3, 1), (6, 1), (6, 1)) v (id, n) WHERE shelf.id = v.id RETURNING shelf.*;
MERGE INTO shop USING (VALUES (1), (1)) v (id) ON shop.id = v.id WHEN MATCHED THEN UPDATE SET city = 'e';
CREATE OR REPLACE TRIGGER a BEFORE UPDATE ON shop FOR EACH ROW EXECUTE FUNCTION spare();
MERGE INTO shop USING (VALUES (1), (1)) v (id) ON shop.id = v.id WHEN MATCHED THEN UPDATE SET city = 'e';
CREATE CONSTRAINT TRIGGER late AFTER INSERT ON shop INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
BEGIN; CREATE TEMP TABLE long AS SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n; INSERT INTO shop SELECT 4, * FROM long; DROP TABLE long; COMMIT;
CREATE MATERIALIZED VIEW opened AS SELECT open_shop() WITH NO DATA; REFRESH MATERIALIZED VIEW opened;
CREATE CONSTRAINT TRIGGER late AFTER INSERT ON visit INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
CREATE OR REPLACE TRIGGER a BEFORE UPDATE ON shop FOR EACH ROW EXECUTE FUNCTION call_in();
UPDATE shop SET city = 'm' WHERE id = 1;
DROP TABLE visit;
SQL
};

subtest
  'triggers find derived rows under WITH, and may precede foreign keys' => sub {
	on_both($london, <<'SQL');
CREATE TABLE ward (id int PRIMARY KEY, city text);
CREATE TABLE bed (id int PRIMARY KEY, ward int REFERENCES ward, nth bigint);
CREATE TABLE census (ward int, beds bigint);
CREATE TABLE chart (LIKE census);
CREATE FUNCTION beds_in(w int) RETURNS bigint LANGUAGE plpgsql AS
	'BEGIN RETURN (SELECT count(*) FROM bed WHERE ward = w); END';
CREATE FUNCTION rank_bed() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.nth := beds_in(NEW.ward); RETURN NEW; END';
CREATE FUNCTION count_beds() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO trail (line) SELECT count(*) FROM ward JOIN bed ON ward = ward.id WHERE city = 'l';
	RETURN NEW;
END $$;
CREATE TABLE round (ward int REFERENCES ward);
CREATE FUNCTION open_ward() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO ward VALUES (NEW.ward); RETURN NULL; END';
CREATE FUNCTION close_ward() RETURNS trigger LANGUAGE plpgsql AS
	'BEGIN WITH b AS (DELETE FROM bed WHERE ward = OLD.id RETURNING id) INSERT INTO trail (line) SELECT count(*) FROM b; RETURN NULL; END';
CREATE TRIGGER a BEFORE INSERT ON census FOR EACH ROW EXECUTE FUNCTION count_beds();
CREATE TRIGGER b BEFORE DELETE ON census EXECUTE FUNCTION count_beds();
CREATE TRIGGER a AFTER INSERT ON chart FOR EACH ROW EXECUTE FUNCTION count_beds();
DELETE FROM trail;
SQL
	$london->sql(<<'SQL');
SELECT ddb.distribute('ward', ddb.fragment('m', '{manchester}', $$city = 'm'$$), ddb.fragment('l', '{london}', $$city = 'l'$$),
	ddb.fragment('rest', '{edinburgh}')), ddb.distribute_by_parent('bed', 'ward'), ddb.replicate('census');
SQL
	same_trail($london, 'id', <<'SQL');
WITH w AS (INSERT INTO ward VALUES (1, 'e'), (2, 'l')), b AS (INSERT INTO bed VALUES (1, 1), (2, 2) RETURNING id) INSERT INTO bed SELECT id, 2 FROM b ON CONFLICT DO NOTHING;
WITH b AS (INSERT INTO bed VALUES (3, 2) RETURNING ward) INSERT INTO census SELECT ward FROM b;
WITH w AS (UPDATE ward SET city = 'l' WHERE id = 1 RETURNING id) INSERT INTO census SELECT id FROM w;
WITH c AS (DELETE FROM census) UPDATE ward SET city = translate(city, 'l', 'e') WHERE id = 2;
WITH b AS (INSERT INTO bed VALUES (4, 1) RETURNING ward) INSERT INTO chart SELECT ward FROM b;
CREATE TRIGGER a BEFORE INSERT ON bed FOR EACH ROW EXECUTE FUNCTION rank_bed();
WITH w AS (INSERT INTO ward VALUES (3, 'e')) INSERT INTO bed VALUES (5, 3), (6, 3), (7, 2), (8, 2) RETURNING *;
WITH w AS (INSERT INTO ward VALUES (4, 'l') RETURNING id) INSERT INTO bed SELECT n, id FROM w, generate_series(9, 11) n RETURNING *;
WITH w AS (INSERT INTO ward VALUES (5, 'l')) INSERT INTO bed VALUES (12, 6), (13, 5);
WITH w AS (UPDATE ward SET city = 'm' WHERE id = 4 RETURNING id) SELECT beds_in(id) FROM w;
TABLE bed;
CREATE TRIGGER "Early" AFTER DELETE ON ward FOR EACH ROW EXECUTE FUNCTION close_ward();
CREATE TRIGGER "Early" AFTER INSERT ON round FOR EACH ROW EXECUTE FUNCTION open_ward();
CREATE TRIGGER late AFTER INSERT OR DELETE ON ward FOR EACH ROW EXECUTE FUNCTION note();
INSERT INTO round VALUES (9);
DELETE FROM ward WHERE id = 4;
DROP TRIGGER a ON bed; CREATE FUNCTION strip_beds() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE bed SET nth = 0; RETURN NULL; END';
CREATE TRIGGER "Earlier" AFTER DELETE ON ward FOR EACH ROW EXECUTE FUNCTION strip_beds();
DELETE FROM ward WHERE id = 3;
DROP TABLE chart;
SQL
	is_sound($london, qw(ward bed));
  };

subtest 'keys and AFTER triggers take their turns level by level' => sub {
	on_both($london, <<'SQL');
CREATE TABLE firm (id int PRIMARY KEY, city text);
CREATE TABLE sign (firm int REFERENCES firm ON DELETE SET NULL ON UPDATE CASCADE);
CREATE TABLE deal (id int PRIMARY KEY, firm int REFERENCES firm ON DELETE CASCADE ON UPDATE CASCADE);
CREATE TABLE item (id int PRIMARY KEY, deal int REFERENCES deal ON DELETE CASCADE, firm int REFERENCES firm ON DELETE SET NULL ON UPDATE CASCADE);
CREATE TABLE claim (deal int REFERENCES deal);
CREATE TABLE remark (item int REFERENCES item ON DELETE CASCADE, firm int REFERENCES firm ON DELETE SET NULL ON UPDATE CASCADE);
CREATE FUNCTION survey() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO trail (line) SELECT concat_ws(' ', TG_NAME, TG_OP, TG_TABLE_NAME, count(*), (SELECT count(*) FROM deal WHERE firm = 1),
		(SELECT count(*) FROM item WHERE deal = 1), (SELECT count(firm) FROM sign), (SELECT count(*) FROM remark)) FROM item;
	RETURN OLD;
END $$;
CREATE FUNCTION drop_claims() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM claim WHERE deal = OLD.id; RETURN NULL; END';
CREATE FUNCTION found_firm() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO firm VALUES (NEW.firm, 'l');
	INSERT INTO trail (line) SELECT count(*) FROM deal WHERE firm = NEW.firm;
	RETURN NULL;
END $$;
CREATE FUNCTION count_gone() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO trail (line) SELECT count(*) FROM gone; RETURN NULL; END';
CREATE TRIGGER "Early" AFTER UPDATE OR DELETE ON firm FOR EACH ROW EXECUTE FUNCTION survey();
CREATE TRIGGER late AFTER UPDATE OR DELETE ON firm FOR EACH ROW EXECUTE FUNCTION survey();
CREATE TRIGGER whole AFTER DELETE ON firm EXECUTE FUNCTION survey();
CREATE TRIGGER "Early" AFTER DELETE ON deal FOR EACH ROW EXECUTE FUNCTION survey();
CREATE TRIGGER late AFTER UPDATE OR DELETE ON deal FOR EACH ROW EXECUTE FUNCTION survey();
CREATE TRIGGER late AFTER UPDATE OR DELETE ON item FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER "Early" AFTER UPDATE ON sign FOR EACH ROW EXECUTE FUNCTION note();
DELETE FROM trail;
SQL
	$london->sql(<<'SQL');
SELECT ddb.distribute('firm', ddb.fragment('e', '{edinburgh}', $$city = 'e'$$), ddb.fragment('l', '{london}', $$city = 'l'$$),
	ddb.fragment('rest', '{manchester,edinburgh}'));
SELECT ddb.distribute_by_parent('deal', 'firm'), ddb.distribute_by_parent('item', 'deal'), ddb.distribute_by_parent('claim', 'deal');
SELECT ddb.replicate('sign'), ddb.replicate('remark');
SQL
	my $fill = 'INSERT INTO sign VALUES (1); INSERT INTO deal VALUES (1, 1);'
	  . ' INSERT INTO item VALUES (1, 1, 1); INSERT INTO remark VALUES (1, 1)';
	same_trail($london, 'id', <<"SQL");
INSERT INTO firm VALUES (1, 'm'); $fill;
DELETE FROM firm;
INSERT INTO firm VALUES (1, 'l'); $fill; INSERT INTO claim VALUES (1);
DELETE FROM firm;
CREATE TRIGGER mend AFTER DELETE ON firm FOR EACH ROW EXECUTE FUNCTION drop_claims();
DELETE FROM firm;
CREATE TRIGGER "Found" AFTER INSERT ON deal FOR EACH ROW EXECUTE FUNCTION found_firm();
INSERT INTO deal VALUES (1, 1), (2, 2);
DROP TRIGGER "Found" ON deal; INSERT INTO item VALUES (1, 1);
UPDATE firm SET id = 3, city = 'm' WHERE id = 2;
DROP TABLE sign, remark, claim; CREATE VIEW sign AS SELECT 1 AS firm; CREATE VIEW remark AS SELECT; ALTER TABLE item DROP firm; DROP TRIGGER mend ON firm;
DELETE FROM firm WHERE id = 1 AND city = 'l';
CREATE TABLE twig (id int PRIMARY KEY, firm int REFERENCES firm ON DELETE CASCADE, up int REFERENCES twig ON DELETE CASCADE);
CREATE TRIGGER each AFTER DELETE ON twig REFERENCING OLD TABLE gone FOR EACH ROW EXECUTE FUNCTION count_gone();
CREATE TRIGGER whole BEFORE DELETE ON twig EXECUTE FUNCTION note();
INSERT INTO twig SELECT n, CASE n WHEN 1 THEN 3 END, nullif(n - 1, 0) FROM generate_series(1, 5) n;
SQL
	same_trail($london, 'line', 'DELETE FROM firm;');
	is_sound($london, qw(firm deal item));
};

subtest 'derived rows that change while their parent moves' => sub {
	same_answers($london, <<'SQL');
DROP FUNCTION survey CASCADE; INSERT INTO firm VALUES (1, 'l'), (2, 'm'), (3, 'e');
INSERT INTO deal SELECT n, n % 3 + 1 FROM generate_series(1, 9) n; INSERT INTO item SELECT id, id FROM deal;
WITH f AS (UPDATE firm SET city = translate(city, 'elm', 'lme')) UPDATE deal SET firm = firm % 3 + 1 WHERE id < 7;
SELECT * FROM firm JOIN deal ON firm = firm.id JOIN item ON deal = deal.id;
INSERT INTO deal SELECT n, n % 3 + 1 FROM generate_series(10, 40) n;
DO $$ DECLARE d deal; BEGIN FOR d IN SELECT * FROM deal ORDER BY id FOR UPDATE LOOP
	UPDATE firm SET city = translate(city, 'elm', 'lme') WHERE id = d.firm; DELETE FROM deal WHERE id = 30 AND d.id = 5; INSERT INTO trail (line)
	VALUES (d.id); END LOOP; END $$;
SELECT line FROM trail;
UPDATE firm SET city = ('{m,e,l}'::text[])[id];
CREATE FUNCTION relocate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN UPDATE firm SET city = translate(city, 'elm', 'lme'); RETURN NEW; END $$;
CREATE TRIGGER relocate BEFORE UPDATE ON deal FOR EACH ROW EXECUTE FUNCTION relocate();
SQL
	fails_with($edinburgh, "UPDATE deal SET id = id WHERE firm = $_",
		'0A000', qr/moved/)
	  foreach 1, 3;
	fails_with(
		$_,
		q{DO $$ DECLARE d deal; BEGIN FOR d IN SELECT deal.* FROM deal JOIN firm ON firm = firm.id WHERE city = 'l' FOR UPDATE OF deal LOOP
			UPDATE firm SET city = 'e' WHERE id = 3; END LOOP; END $$},
		'0A000', qr/moved/) foreach $london, $manchester;
	is_sound($london, qw(firm deal item));
};

subtest
  'conditions see the rows so far, and deferred triggers keep their order' =>
  sub {
	create_spread($london, 'pass', 'n int');
	same_trail($london, 'id', <<'SQL');
CREATE FUNCTION passes() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM pass; END'; DELETE FROM trail;
ALTER TABLE pass ADD CONSTRAINT few CHECK (passes() < 2);
INSERT INTO pass VALUES (2, 1), (1, 2), (2, 3);
INSERT INTO pass VALUES (2, 1), (1, 2), (2, 3) ON CONFLICT DO NOTHING;
ALTER TABLE pass DROP CONSTRAINT few; CREATE TRIGGER second AFTER INSERT ON pass FOR EACH ROW WHEN (passes() = 2) EXECUTE FUNCTION note();
INSERT INTO pass VALUES (2, 1), (1, 2), (2, 3);
DROP TRIGGER second ON pass; CREATE CONSTRAINT TRIGGER late AFTER INSERT ON pass INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
BEGIN; INSERT INTO pass VALUES (2, 4); INSERT INTO pass VALUES (0, 5); COMMIT;
CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE pass SET n = -n; RETURN OLD; END';
CREATE TRIGGER spoil BEFORE DELETE ON pass FOR EACH ROW EXECUTE FUNCTION spoil();
DELETE FROM pass WHERE site = 1;
ALTER TABLE pass ADD id serial PRIMARY KEY;
DELETE FROM pass WHERE site = 1;
DROP TRIGGER late ON pass; CREATE TRIGGER late AFTER INSERT ON pass FOR EACH ROW EXECUTE FUNCTION note();
CREATE TEMP TABLE stub (n int); CREATE TRIGGER late AFTER INSERT ON stub FOR EACH ROW EXECUTE FUNCTION note();
WITH p AS (INSERT INTO pass VALUES (2, 6, -1) RETURNING n) INSERT INTO stub TABLE p;
WITH s AS (INSERT INTO stub VALUES (7) RETURNING n) INSERT INTO pass SELECT 2, n, -2 FROM s;
DROP TABLE stub;
SQL
  };

subtest 'a trigger that only keeps a log lets the rows travel in batches' =>
  sub {
	on_both($london, <<'SQL');
CREATE TABLE parcel (id int PRIMARY KEY, n int);
CREATE FUNCTION log_some() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	IF NEW.id % 500 = 0 THEN
		BEGIN
			INSERT INTO trail (line) VALUES (TG_OP || NEW.id);
			PERFORM 1 / (NEW.id % 1000);
		EXCEPTION WHEN OTHERS THEN NEW.n := 0;
		END;
	END IF;
	RETURN NEW;
END $$;
CREATE TRIGGER log_some BEFORE INSERT OR UPDATE ON parcel FOR EACH ROW EXECUTE FUNCTION log_some();
SQL
	$london->sql(
		q{SELECT ddb.distribute('parcel', ddb.fragment('all', '{manchester}'))}
	);
	same_trail($london, 'id', <<'SQL');
INSERT INTO parcel SELECT greatest(n, 2) FROM generate_series(1, 6500) n;
INSERT INTO parcel SELECT n, 1 FROM generate_series(1, 6500) n;
INSERT INTO parcel VALUES (500), (1500) ON CONFLICT (id) DO UPDATE SET n = 2;
SQL
	same_trail($london, 'line',
		"UPDATE parcel SET n = n + 1;\nSELECT count(*), sum(n) FROM parcel;");
  };

subtest 'a trigger is followed into all that it sets off' => sub {
	create_spread($london, 'entry', 'n int');
	same_trail($london, 'id', <<'SQL');
CREATE FUNCTION entries() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM entry'; CREATE DOMAIN few AS int CHECK (entries() < 8);
CREATE TEMP TABLE tally (n int, so_far bigint DEFAULT entries());
CREATE FUNCTION keep_tally() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO tally VALUES (NEW.n); RETURN NEW; END';
CREATE TRIGGER keep BEFORE INSERT ON entry FOR EACH ROW EXECUTE FUNCTION keep_tally();
INSERT INTO entry SELECT 2, generate_series(1, 3);
ALTER TABLE tally ALTER so_far DROP DEFAULT; ALTER TABLE tally ALTER n TYPE few;
INSERT INTO entry SELECT 2, generate_series(1, 9);
TABLE tally;
DROP TABLE tally;
SQL
};

subtest 'a local cascade with ordinary triggers needs no other site' => sub {
	on_both($london, <<'SQL');
CREATE TABLE area (id int PRIMARY KEY, city text, losses int DEFAULT 0);
CREATE TABLE score (area int PRIMARY KEY REFERENCES area ON DELETE CASCADE, losses int);
CREATE TABLE client (id int PRIMARY KEY, area int REFERENCES area ON DELETE CASCADE ON UPDATE CASCADE);
CREATE TABLE bill (id int PRIMARY KEY, client int REFERENCES client ON DELETE CASCADE, total int);
CREATE TABLE charge (bill int REFERENCES bill ON DELETE CASCADE);
CREATE TABLE history (city text, area int REFERENCES area, what text) PARTITION BY LIST (city);
CREATE TABLE history_all PARTITION OF history DEFAULT;
CREATE TABLE diary (id serial, what text);
CREATE FUNCTION jot(what text) RETURNS void LANGUAGE sql AS 'INSERT INTO diary (what) VALUES (what)';
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO diary (what) VALUES (TG_TABLE_NAME);
	INSERT INTO history VALUES ('l', 1, OLD);
	PERFORM jot(OLD::text);
	UPDATE score SET losses = losses + 1 WHERE area = 1;
	UPDATE area SET losses = losses + 1 WHERE id = 1;
	RETURN NULL;
END $$;
CREATE FUNCTION log_name() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN EXECUTE 'INSERT INTO diary (what) VALUES ($1)' USING TG_TABLE_NAME; RETURN NULL; END $$;
CREATE TRIGGER audit AFTER DELETE ON client FOR EACH ROW EXECUTE FUNCTION audit();
CREATE TRIGGER audit AFTER DELETE ON bill FOR EACH ROW EXECUTE FUNCTION audit();
CREATE TRIGGER log_name AFTER DELETE ON client FOR EACH ROW EXECUTE FUNCTION log_name();
CREATE TRIGGER log_name AFTER DELETE ON bill FOR EACH ROW EXECUTE FUNCTION log_name();
CREATE TRIGGER log_name AFTER DELETE ON charge FOR EACH ROW EXECUTE FUNCTION log_name();
INSERT INTO area VALUES (1, 'l'), (2, 'e'); INSERT INTO score VALUES (1, 0);
INSERT INTO client SELECT n, 1 FROM generate_series(1, 4) n; INSERT INTO bill SELECT id, id FROM client; INSERT INTO charge SELECT id FROM bill;
SQL
	$london->sql(<<'SQL');
SELECT ddb.distribute(t, ddb.fragment('e', '{edinburgh}', $$city = 'e'$$), ddb.fragment('l', '{london}', $$city = 'l'$$),
	ddb.fragment('m', '{manchester}')) FROM unnest('{area,history}'::regclass[]) t;
SELECT ddb.distribute_by_parent('score', 'area'), ddb.distribute_by_parent('client', 'area'), ddb.distribute_by_parent('bill', 'client'),
	ddb.distribute_by_parent('charge', 'bill');
SQL
	same_answers($london, <<'SQL');
SET plan_cache_mode = force_generic_plan; PREPARE lose AS DELETE FROM client WHERE id = $1;
BEGIN; EXECUTE lose(1); CREATE OR REPLACE FUNCTION jot(what text) RETURNS void LANGUAGE sql AS
	'INSERT INTO diary (what) SELECT count(*) FROM charge WHERE bill = 2'; EXECUTE lose(2);
TABLE diary;
ROLLBACK; RESET plan_cache_mode;
BEGIN; INSERT INTO area VALUES (3, 'm'); UPDATE client SET area = 3 WHERE id = 2; DROP FUNCTION audit CASCADE;
CREATE OR REPLACE FUNCTION log_name() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'INSERT INTO diary (what)
	SELECT (SELECT count(*) FROM charge WHERE bill = 1) || ''/'' || count(*) FROM charge WHERE bill = 2'; RETURN NULL; END $$;
DELETE FROM client WHERE id = 1; DELETE FROM client WHERE id = 2; SELECT what FROM diary ORDER BY id;
ROLLBACK;
SQL
	$_->stop foreach $manchester, $edinburgh;
	same_answers($london, <<'SQL');
DELETE FROM client WHERE id = 1;
DELETE FROM client WHERE id IN (2, 3);
SELECT what FROM diary ORDER BY id;
SELECT what FROM history WHERE city = 'l';
SELECT * FROM area JOIN score ON area = id WHERE id = 1;
SQL
	$_->start foreach $manchester, $edinburgh;
};

subtest 'views, rights and switches' => sub {
	on_both($london, <<'SQL');
CREATE VIEW far AS SELECT id, pay FROM job WHERE city = 'e';
CREATE TRIGGER instead INSTEAD OF UPDATE ON far FOR EACH ROW EXECUTE FUNCTION note();
CREATE ROLE clerk;
GRANT ALL ON job, trail, trail_id_seq TO clerk;
ALTER TRIGGER b ON job RENAME TO bb;
DELETE FROM trail;
SQL
	same_trail($manchester, 'id', <<'SQL');
UPDATE far SET pay = 7;
BEGIN; SET LOCAL ROLE clerk; CREATE TRIGGER z AFTER INSERT ON job EXECUTE FUNCTION note(); INSERT INTO job VALUES (8, 'E', 1); COMMIT;
BEGIN; SET LOCAL session_replication_role = replica; INSERT INTO job VALUES (9, 'E', 1); COMMIT;
BEGIN; ALTER TABLE memo DISABLE TRIGGER ALL; INSERT INTO memo VALUES (77, 'a'), (78, 'b'); ALTER TABLE memo ENABLE TRIGGER ALL; COMMIT;
INSERT INTO memo VALUES (79, 'c');
SQL
	same_answer($_,
		'SELECT pg_get_triggerdef(oid), tgenabled FROM pg_trigger WHERE NOT tgisinternal AND tgrelid::regclass::text !~ $$^ddb$$'
	) foreach @sites;
};

if ($london->pg_version >= 18)
{
	same_answers($london, <<'SQL');
ALTER TABLE parcel ADD edits int GENERATED ALWAYS AS (n) VIRTUAL;
CREATE FUNCTION seven() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.edits := 7; RETURN NEW; END';
CREATE TRIGGER a BEFORE INSERT ON parcel FOR EACH ROW EXECUTE FUNCTION seven();
CREATE TRIGGER b AFTER INSERT ON parcel FOR EACH ROW EXECUTE FUNCTION note();
SQL
	same_trail($london, 'id', 'INSERT INTO parcel VALUES (-1, 1) RETURNING *;');
}

done_testing();
