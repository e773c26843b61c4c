\echo Use "CREATE EXTENSION ddb" to load this file. \quit

CREATE SCHEMA ddb;
GRANT USAGE ON SCHEMA ddb TO PUBLIC;
COMMENT ON SCHEMA ddb IS 'several PostgreSQL servers as one database';

-- The catalog.  Every site holds all of it; only the library writes to it.

CREATE TABLE ddb.federation_catalog (
    id bigint PRIMARY KEY,
    local_site integer NOT NULL
);
COMMENT ON TABLE ddb.federation_catalog IS 'the federation that this database is a site of';

CREATE TABLE ddb.site_catalog (
    site integer PRIMARY KEY,
    name text NOT NULL,
    token bigint NOT NULL
);
COMMENT ON TABLE ddb.site_catalog IS 'sites; each is reached through the foreign server of its name';

CREATE TABLE ddb.residence_catalog (
    lineage bigint NOT NULL,
    files bigint NOT NULL,
    place bigint NOT NULL,
    timeline integer NOT NULL,
    tenure bigint NOT NULL,
    fence "char" NOT NULL,
    era bigint NOT NULL
);
COMMENT ON TABLE ddb.residence_catalog IS 'where this site lives, by which a copy can tell that it is one';

CREATE TABLE ddb.tenure_catalog (
    token bigint NOT NULL,
    tenure bigint NOT NULL
);
COMMENT ON TABLE ddb.tenure_catalog IS 'when a database took the place of a site, or the site was removed';

CREATE TABLE ddb.farewell_catalog (
    token bigint NOT NULL,
    name text NOT NULL,
    options text[] NOT NULL,
    since timestamptz NOT NULL
);
COMMENT ON TABLE ddb.farewell_catalog IS 'databases that have yet to hear that they were removed or replaced';

CREATE TABLE ddb.layout_catalog (
    relation regclass PRIMARY KEY,
    method "char" NOT NULL,
    parent_key text,
    groups regclass[],
    modes integer NOT NULL
);
COMMENT ON TABLE ddb.layout_catalog IS 'global tables';

CREATE TABLE ddb.fragment_catalog (
    relation regclass,
    ordinal integer,
    name text NOT NULL,
    predicate text,
    sites integer[] NOT NULL,
    replication integer NOT NULL,
    PRIMARY KEY (relation, ordinal)
);
COMMENT ON TABLE ddb.fragment_catalog IS 'fragments, and their sites with the primary first';

CREATE TABLE ddb.sequence_catalog (
    sequence regclass PRIMARY KEY,
    first bigint NOT NULL,
    step bigint NOT NULL,
    cache bigint NOT NULL,
    other_end bigint NOT NULL
);
COMMENT ON TABLE ddb.sequence_catalog IS 'sequences of global tables, as they were declared';

CREATE TABLE ddb.view_catalog (
    relation regclass PRIMARY KEY
);
COMMENT ON TABLE ddb.view_catalog IS 'views that exist at every site';

CREATE TABLE ddb.object_catalog (
    label text COLLATE "C" PRIMARY KEY
);
COMMENT ON TABLE ddb.object_catalog IS 'schemas, types, functions and the like that exist at every site';

CREATE TABLE ddb.role_catalog (
    name text COLLATE "C" PRIMARY KEY
);
COMMENT ON TABLE ddb.role_catalog IS 'roles that exist at every site';

CREATE TABLE ddb.index_catalog (
    index regclass PRIMARY KEY
);
COMMENT ON TABLE ddb.index_catalog IS 'unique indexes that all sites enforce, though they are not valid yet';

-- Every commit would pay for an index, and only the search after a fault would gain.
CREATE TABLE ddb.decision_catalog (
    token bigint NOT NULL,
    watch bigint NOT NULL,
    participants bigint NOT NULL,
    stamp bigint NOT NULL
);
COMMENT ON TABLE ddb.decision_catalog IS 'commits decided here that a site or link may not have finished';

CREATE TABLE ddb.watch_catalog (
    id bigint NOT NULL,
    address bigint NOT NULL,
    identity bigint NOT NULL,
    maker bigint NOT NULL,
    since timestamptz NOT NULL,
    timeline integer NOT NULL,
    mapping oid NOT NULL,
    link name NOT NULL
);
COMMENT ON TABLE ddb.watch_catalog IS 'links at which this database may have left transactions prepared';

CREATE TABLE ddb.stale_catalog (
    relation regclass NOT NULL
);
COMMENT ON TABLE ddb.stale_catalog IS 'linked tables and partitioned views whose far CHECK constraints have changed';

CREATE TABLE ddb.summary_catalog (
    relation regclass NOT NULL,
    site integer NOT NULL,
    stored timestamptz NOT NULL,
    summary bytea NOT NULL,
    mark bytea
);
CREATE INDEX ON ddb.summary_catalog (relation);
COMMENT ON TABLE ddb.summary_catalog IS 'what each site last told of its rows, for the planner';

-- What each site keeps for its copies that are not synchronous

CREATE TABLE ddb.change_catalog (
    xid bigint NOT NULL,
    relation regclass NOT NULL,
    kind "char" NOT NULL,
    logged_at timestamptz NOT NULL,
    data bytea NOT NULL
);
CREATE INDEX ON ddb.change_catalog (xid);
COMMENT ON TABLE ddb.change_catalog IS 'keys of rows that have changed here, until all other copies have them';

CREATE TABLE ddb.feed_catalog (
    site integer PRIMARY KEY,
    state "char" NOT NULL,
    sent bytea NOT NULL,
    timeline integer NOT NULL,
    error text,
    rebuild_at timestamptz NOT NULL,
    sent_at timestamptz NOT NULL
);
COMMENT ON TABLE ddb.feed_catalog IS 'how far each other site has been sent the changes here';

CREATE TABLE ddb.intake_catalog (
    source integer PRIMARY KEY,
    applied bytea NOT NULL,
    is_stale boolean NOT NULL,
    since timestamptz NOT NULL,
    as_of timestamptz NOT NULL
);
COMMENT ON TABLE ddb.intake_catalog IS 'how far the replicas here have followed each other site';

CREATE TABLE ddb.half_catalog (
    awaited integer NOT NULL,
    shown integer NOT NULL,
    stamp bigint NOT NULL,
    request bigint NOT NULL,
    noted_at timestamptz NOT NULL
);
CREATE INDEX ON ddb.half_catalog (awaited);
COMMENT ON TABLE ddb.half_catalog IS 'where the rows here may have one site''s half of a transaction and await another''s';

CREATE TABLE ddb.version_catalog (
    hash bigint NOT NULL,
    relation regclass NOT NULL,
    key bytea NOT NULL,
    data bytea NOT NULL
);
CREATE INDEX ON ddb.version_catalog (hash);
COMMENT ON TABLE ddb.version_catalog IS 'who last wrote each column of the rows that are merged';

CREATE TABLE ddb.conflict_catalog (
    id bigint NOT NULL,
    relation regclass NOT NULL,
    found_at timestamptz NOT NULL,
    key text,
    column_name text,
    winning_value text,
    losing_value text,
    winning_site text,
    losing_site text
);
CREATE INDEX ON ddb.conflict_catalog (id);
COMMENT ON TABLE ddb.conflict_catalog IS 'the values that lost a conflict between merged copies';

CREATE TABLE ddb.policy_catalog (
    relation regclass PRIMARY KEY,
    refresh_ms bigint NOT NULL,
    priority text[] NOT NULL,
    resolver text
);
COMMENT ON TABLE ddb.policy_catalog IS 'when snapshots are refreshed, and how conflicts are resolved';

CREATE TABLE ddb.refresh_catalog (
    relation regclass PRIMARY KEY,
    refreshed_at timestamptz NOT NULL
);
COMMENT ON TABLE ddb.refresh_catalog IS 'when the snapshot replicas here were last made equal to their primaries';

CREATE TABLE ddb.parity_catalog (
    relation regclass NOT NULL,
    token bigint NOT NULL,
    kind "char" NOT NULL,
    stamp bigint NOT NULL
);
CREATE INDEX ON ddb.parity_catalog (relation);
COMMENT ON TABLE ddb.parity_catalog IS 'when each site''s copy was last made equal to others, by which a backup can tell its age';

CREATE TABLE ddb.ballot_catalog (
    question bigint,
    voters bigint,
    epoch bigint NOT NULL,
    chosen bigint NOT NULL,
    promised bigint NOT NULL,
    accepted bigint NOT NULL,
    proposal bigint NOT NULL,
    concerned bigint NOT NULL,
    PRIMARY KEY (question, voters)
);
COMMENT ON TABLE ddb.ballot_catalog IS 'this site''s votes on which copies are current, and on commits';

-- Sites

CREATE FUNCTION ddb.validate_options(text[], oid) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_validate_options' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.validate_options IS 'checks the options of a ddb server, user mapping or foreign table';

CREATE FUNCTION ddb.handler() RETURNS fdw_handler
    AS 'MODULE_PATHNAME', 'ddb_handler' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.handler IS 'the callbacks of the foreign data wrapper ddb';

CREATE FOREIGN DATA WRAPPER ddb HANDLER ddb.handler VALIDATOR ddb.validate_options;
COMMENT ON FOREIGN DATA WRAPPER ddb IS 'connections to other sites, and links';

CREATE FUNCTION ddb.create_federation(name text, conninfo text) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_create_federation' LANGUAGE c;
COMMENT ON FUNCTION ddb.create_federation IS 'makes this database the first site of a new federation';

CREATE FUNCTION ddb.add_site(name text, conninfo text) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_add_site' LANGUAGE c;
COMMENT ON FUNCTION ddb.add_site IS 'adds a database to the federation and gives it the global schema';

CREATE FUNCTION ddb.alter_site(name text, conninfo text) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_alter_site' LANGUAGE c;
COMMENT ON FUNCTION ddb.alter_site IS 'changes how a site is reached';

CREATE FUNCTION ddb.remove_site(name text, force boolean DEFAULT false) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_remove_site' LANGUAGE c;
COMMENT ON FUNCTION ddb.remove_site IS 'takes a site out of the federation';

CREATE FUNCTION ddb.remove_lost_sites(VARIADIC names text[]) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_remove_lost_sites' LANGUAGE c;
COMMENT ON FUNCTION ddb.remove_lost_sites IS 'takes out several sites that are gone for good';

CREATE FUNCTION ddb.local_site() RETURNS text
    AS 'MODULE_PATHNAME', 'ddb_local_site' LANGUAGE c STABLE PARALLEL SAFE;
COMMENT ON FUNCTION ddb.local_site IS 'the name of this site, or null outside a federation';

-- Backup and failover

CREATE FUNCTION ddb.rejoin(force boolean DEFAULT false, changes text DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_rejoin' LANGUAGE c;
COMMENT ON FUNCTION ddb.rejoin IS 'lets a restored, copied or upgraded database take the place of its site';

CREATE FUNCTION ddb.settle() RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_settle' LANGUAGE c;
COMMENT ON FUNCTION ddb.settle IS 'finishes the transactions that this site left in doubt when it failed over';

CREATE FUNCTION ddb.create_restore_point(name text) RETURNS TABLE (site text, lsn pg_lsn)
    AS 'MODULE_PATHNAME', 'ddb_create_restore_point' LANGUAGE c;
COMMENT ON FUNCTION ddb.create_restore_point IS 'marks a moment to which every site can be recovered';

CREATE FUNCTION ddb.instance() RETURNS text
    AS 'MODULE_PATHNAME', 'ddb_instance' LANGUAGE c;
COMMENT ON FUNCTION ddb.instance IS 'tells this running database from every copy of it';

CREATE FUNCTION ddb.greet(token bigint, tenure bigint, first_host text) RETURNS bigint
    AS 'MODULE_PATHNAME', 'ddb_greet' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.greet IS 'tells another site whether it has been removed or replaced';

CREATE FUNCTION ddb.last_seen(token bigint) RETURNS text
    AS 'MODULE_PATHNAME', 'ddb_last_seen' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.last_seen IS 'how far this site knows the WAL of another to have got';

CREATE FUNCTION ddb.review_standing(token bigint) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_review_standing' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.review_standing IS 'has this site ask the others whether it was removed or replaced';

CREATE FUNCTION ddb.all_definitions() RETURNS TABLE (object text, kind text, part text, definition text)
    AS 'MODULE_PATHNAME', 'ddb_all_definitions' LANGUAGE c;
COMMENT ON FUNCTION ddb.all_definitions IS 'the global schema, for a site that rejoins';

CREATE FUNCTION ddb.backup_time() RETURNS bigint
    AS 'MODULE_PATHNAME', 'ddb_backup_time' LANGUAGE c;
COMMENT ON FUNCTION ddb.backup_time IS 'how old this database is, if it has yet to rejoin';

CREATE FUNCTION ddb.read_backup(relation regclass, query text) RETURNS SETOF text
    AS 'MODULE_PATHNAME', 'ddb_read_backup' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.read_backup IS 'lets a site that rejoins compare itself with one that has yet to';

CREATE FUNCTION ddb.check_serving() RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_check_serving' LANGUAGE c;
COMMENT ON FUNCTION ddb.check_serving IS 'fails unless this database can work for other sites';

CREATE FUNCTION ddb.site_holder(site integer) RETURNS text
    AS 'MODULE_PATHNAME', 'ddb_site_holder' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.site_holder IS 'the running database that this site finds at the address of another';

CREATE FUNCTION ddb.recall_commit(gid text, age bigint) RETURNS bigint
    AS 'MODULE_PATHNAME', 'ddb_recall_commit' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.recall_commit IS 'whether this server has lately committed a transaction for another site';

CREATE FUNCTION ddb.note_restore() RETURNS trigger
    AS 'MODULE_PATHNAME', 'ddb_note_restore' LANGUAGE c;
COMMENT ON FUNCTION ddb.note_restore IS 'as a trigger, tells every session that a dump of a site is being restored';

CREATE TRIGGER note_restore AFTER INSERT ON ddb.federation_catalog EXECUTE FUNCTION ddb.note_restore();
COMMENT ON TRIGGER note_restore ON ddb.federation_catalog IS 'fences this database when a dump fills the table';

REVOKE ALL ON FUNCTION ddb.instance, ddb.greet, ddb.check_serving, ddb.site_holder, ddb.recall_commit,
    ddb.note_restore, ddb.last_seen, ddb.review_standing, ddb.all_definitions, ddb.backup_time, ddb.read_backup
    FROM PUBLIC;

-- Layouts

CREATE TYPE ddb.fragment AS (
    name text,
    sites text[],
    predicate text,
    columns text[],
    replication text
);
COMMENT ON TYPE ddb.fragment IS 'some rows of a table, and the sites that store them';

CREATE FUNCTION ddb.fragment(name text, sites text[], predicate text DEFAULT NULL,
                             columns text[] DEFAULT NULL, replication text DEFAULT 'sync')
    RETURNS ddb.fragment LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN ROW(name, sites, predicate, columns, replication)::ddb.fragment;
COMMENT ON FUNCTION ddb.fragment IS 'describes a fragment for ddb.distribute';

CREATE FUNCTION ddb.distribute(relation regclass, VARIADIC fragments ddb.fragment[]) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_distribute' LANGUAGE c;
COMMENT ON FUNCTION ddb.distribute IS 'stores the rows of a table by predicate';

CREATE FUNCTION ddb.distribute_by_hash(relation regclass, key text, sites text[] DEFAULT NULL,
                                       copies integer DEFAULT 1) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_distribute_by_hash' LANGUAGE c;
COMMENT ON FUNCTION ddb.distribute_by_hash IS 'spreads the rows of a table by the hash of a column';

CREATE FUNCTION ddb.distribute_by_parent(relation regclass, parent regclass,
                                         foreign_key name DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_distribute_by_parent' LANGUAGE c;
COMMENT ON FUNCTION ddb.distribute_by_parent IS 'stores each row with the row that it references';

CREATE FUNCTION ddb.replicate(relation regclass, replication text DEFAULT 'sync') RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_replicate' LANGUAGE c;
COMMENT ON FUNCTION ddb.replicate IS 'keeps a whole copy of a table at every site';

CREATE FUNCTION ddb.undistribute(relation regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_undistribute' LANGUAGE c;
COMMENT ON FUNCTION ddb.undistribute IS 'makes a global table an ordinary one at this site';

CREATE FUNCTION ddb.rebalance(site text DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_rebalance' LANGUAGE c;
COMMENT ON FUNCTION ddb.rebalance IS 'spreads all hashed tables onto one more site, or onto all sites';

CREATE FUNCTION ddb.drain(site text, successor text DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_drain' LANGUAGE c;
COMMENT ON FUNCTION ddb.drain IS 'moves the rows of a site to others, so that it can be removed';

CREATE FUNCTION ddb.dry_run(statement text)
    RETURNS TABLE (relation regclass, site text, row_count bigint, bytes bigint)
    AS 'MODULE_PATHNAME', 'ddb_dry_run' LANGUAGE c;
COMMENT ON FUNCTION ddb.dry_run IS 'the rows and bytes that a change of layout would send to each site';

CREATE FUNCTION ddb.site_progress()
    RETURNS TABLE (pid integer, relation text, phase text, row_count bigint, bytes bigint, since timestamptz)
    AS 'MODULE_PATHNAME', 'ddb_site_progress' LANGUAGE c;
COMMENT ON FUNCTION ddb.site_progress IS 'one site''s part of the view ddb.progress';

CREATE FUNCTION ddb.all_progress()
    RETURNS TABLE (site text, pid integer, relation text, phase text, row_count bigint, bytes bigint,
                   since timestamptz)
    AS 'MODULE_PATHNAME', 'ddb_all_progress' LANGUAGE c;
COMMENT ON FUNCTION ddb.all_progress IS 'part of the view ddb.progress';

CREATE VIEW ddb.progress AS SELECT * FROM ddb.all_progress();
COMMENT ON VIEW ddb.progress IS 'how far the changes of layout at all sites have got';

REVOKE ALL ON FUNCTION ddb.site_progress, ddb.all_progress FROM PUBLIC;
GRANT EXECUTE ON FUNCTION ddb.all_progress TO pg_read_all_stats;
GRANT SELECT ON ddb.progress TO pg_read_all_stats;

CREATE FUNCTION ddb.verify(relation regclass)
    RETURNS TABLE (problem text, site text, detail text)
    AS 'MODULE_PATHNAME', 'ddb_verify' LANGUAGE c;
COMMENT ON FUNCTION ddb.verify IS 'lists misplaced rows, duplicate keys, differing copies and far changes';

CREATE FUNCTION ddb.hash_bucket(key anyelement, buckets integer) RETURNS integer
    AS 'MODULE_PATHNAME', 'ddb_hash_bucket' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION ddb.hash_bucket IS 'the fragment, from 0, that a key hashes to';

-- Replicas

CREATE FUNCTION ddb.refresh(relation regclass, site text DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_refresh' LANGUAGE c;
COMMENT ON FUNCTION ddb.refresh IS 'brings the snapshot replicas of a table up to date';

CREATE FUNCTION ddb.refresh_every(relation regclass, period interval) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_refresh_every' LANGUAGE c;
COMMENT ON FUNCTION ddb.refresh_every IS 'has each snapshot replica refresh itself; a null period ends that';

CREATE FUNCTION ddb.resolve_conflicts(relation regclass, priority text[] DEFAULT NULL,
                                      resolver regproc DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_resolve_conflicts' LANGUAGE c;
COMMENT ON FUNCTION ddb.resolve_conflicts IS 'says which value stands when merged copies conflict';

CREATE FUNCTION ddb.forget_conflicts(relation regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_forget_conflicts' LANGUAGE c;
COMMENT ON FUNCTION ddb.forget_conflicts IS 'removes a table''s rows from ddb.conflicts at this site';

CREATE FUNCTION ddb.repair(relation regclass, site text DEFAULT NULL) RETURNS bigint
    AS 'MODULE_PATHNAME', 'ddb_repair' LANGUAGE c;
COMMENT ON FUNCTION ddb.repair IS 'mends copies from current ones, and counts the rows removed and added';

CREATE FUNCTION ddb.promote(relation regclass, site text) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_promote' LANGUAGE c;
COMMENT ON FUNCTION ddb.promote IS 'makes a site the primary of the fragments that it has a copy of';

CREATE FUNCTION ddb.wait_for_replicas(timeout interval DEFAULT '1 min') RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_wait_for_replicas' LANGUAGE c;
COMMENT ON FUNCTION ddb.wait_for_replicas IS 'returns once every lagging copy has caught up';

CREATE VIEW ddb.conflicts WITH (security_barrier) AS
    SELECT DISTINCT ON (id) whole AS relation, key, column_name, winning_value, losing_value,
           winning_site, losing_site, found_at
    FROM ddb.conflict_catalog, coalesce(pg_partition_root(relation), relation) whole
    WHERE has_table_privilege(whole, 'SELECT') AND NOT row_security_active(whole)
    ORDER BY id, found_at;
COMMENT ON VIEW ddb.conflicts IS 'the values that lost a conflict between merged copies';
GRANT SELECT ON ddb.conflicts TO PUBLIC;

CREATE FUNCTION ddb.copy_states(
    OUT relation regclass, OUT fragment text, OUT site text, OUT state text, OUT lag interval) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'ddb_copy_states' LANGUAGE c;
COMMENT ON FUNCTION ddb.copy_states IS 'part of the view ddb.copies';

CREATE FUNCTION ddb.receive(batch bytea) RETURNS bigint
    AS 'MODULE_PATHNAME', 'ddb_receive' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.receive IS 'applies changes that another site sends to the copies here';

CREATE FUNCTION ddb.backlog(
    OUT kind integer, OUT site integer, OUT since bigint, OUT schema_name text, OUT table_name text)
    RETURNS SETOF record AS 'MODULE_PATHNAME', 'ddb_backlog' LANGUAGE c;
COMMENT ON FUNCTION ddb.backlog IS 'tells another site what this one has yet to send';

CREATE FUNCTION ddb.schedule_refresh() RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_schedule_refresh' LANGUAGE c;
COMMENT ON FUNCTION ddb.schedule_refresh IS 'has this site look at when its snapshot replicas are due';

CREATE FUNCTION ddb.vote(federation bigint, question bigint, voters bigint, origin integer,
    INOUT epoch bigint, INOUT chosen bigint, ballot bigint, INOUT proposal bigint,
    OUT is_granted bigint, OUT promised bigint, OUT accepted bigint, OUT site bigint)
    AS 'MODULE_PATHNAME', 'ddb_vote' LANGUAGE c;
COMMENT ON FUNCTION ddb.vote IS 'this site''s part in choosing current copies, or the outcome of a commit';

CREATE FUNCTION ddb.catch_up(voters bigint, epoch bigint, members bigint, survivors bigint, is_last boolean)
    RETURNS bigint AS 'MODULE_PATHNAME', 'ddb_catch_up' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.catch_up IS 'copies to this site the writes that it missed under majority';

REVOKE ALL ON FUNCTION ddb.receive, ddb.backlog, ddb.schedule_refresh, ddb.vote, ddb.catch_up FROM PUBLIC;

-- Design advice

CREATE TABLE ddb.workload_catalog (
    site text NOT NULL,
    query text NOT NULL,
    calls bigint NOT NULL,
    facts bytea NOT NULL,
    sample bytea NOT NULL
);
COMMENT ON TABLE ddb.workload_catalog IS 'the statements that were declared at this site';

CREATE TABLE ddb.epoch_catalog (
    epoch bigint NOT NULL
);
COMMENT ON TABLE ddb.epoch_catalog IS 'marks the statements that this site has recorded since the last reset';

CREATE TABLE ddb.capacity_catalog (
    site text NOT NULL,
    bytes bigint NOT NULL
);
COMMENT ON TABLE ddb.capacity_catalog IS 'how much advice may put at a site';

CREATE TABLE ddb.pin_catalog (
    relation regclass NOT NULL,
    predicate text NOT NULL,
    sites text[] NOT NULL
);
COMMENT ON TABLE ddb.pin_catalog IS 'rows that advice must keep to some sites';

CREATE FUNCTION ddb.workload_entries(
    OUT site text, OUT query text, OUT calls bigint, OUT is_declared boolean, OUT columns text[],
    OUT predicates text[]) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'ddb_workload_entries' LANGUAGE c;
COMMENT ON FUNCTION ddb.workload_entries IS 'part of the view ddb.workload';

CREATE VIEW ddb.workload AS
    SELECT site, query, sum(calls)::bigint AS calls, is_declared, columns, predicates
    FROM ddb.workload_entries() GROUP BY site, query, is_declared, columns, predicates;
COMMENT ON VIEW ddb.workload IS 'the statements that each site has run on global tables, and those declared';

CREATE FUNCTION ddb.reset_workload() RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_reset_workload' LANGUAGE c;
REVOKE ALL ON FUNCTION ddb.reset_workload FROM PUBLIC;
COMMENT ON FUNCTION ddb.reset_workload IS 'forgets the workload of all sites';

CREATE FUNCTION ddb.declare_workload(query text, site text, calls bigint) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_declare_workload' LANGUAGE c;
COMMENT ON FUNCTION ddb.declare_workload IS 'adds a statement to the workload, without running it';

CREATE FUNCTION ddb.minterms(relation regclass) RETURNS TABLE (predicate text, row_count bigint, calls bigint)
    AS 'MODULE_PATHNAME', 'ddb_minterms' LANGUAGE c;
COMMENT ON FUNCTION ddb.minterms IS 'the sets of rows that the workload tells apart';

CREATE FUNCTION ddb.affinity(relation regclass) RETURNS TABLE (column_a text, column_b text, affinity bigint)
    AS 'MODULE_PATHNAME', 'ddb_affinity' LANGUAGE c;
COMMENT ON FUNCTION ddb.affinity IS 'how many calls use both of two columns';

CREATE FUNCTION ddb.column_groups(relation regclass) RETURNS TABLE (columns text[])
    AS 'MODULE_PATHNAME', 'ddb_column_groups' LANGUAGE c;
COMMENT ON FUNCTION ddb.column_groups IS 'the best vertical split of a table, without its primary key';

CREATE FUNCTION ddb.join_graph(a regclass, b regclass) RETURNS TABLE (fragment_a text, fragment_b text, graph text)
    AS 'MODULE_PATHNAME', 'ddb_join_graph' LANGUAGE c;
COMMENT ON FUNCTION ddb.join_graph IS 'the pairs of fragments whose rows can join';

CREATE FUNCTION ddb.advise(relation regclass)
    RETURNS TABLE (statement text, cost_now double precision, cost_after double precision,
                   round_trips_now double precision, round_trips_after double precision)
    AS 'MODULE_PATHNAME', 'ddb_advise' LANGUAGE c;
COMMENT ON FUNCTION ddb.advise(regclass) IS 'the statement that gives a table the best layout for the workload';

CREATE FUNCTION ddb.advise()
    RETURNS TABLE (statement text, cost_now double precision, cost_after double precision,
                   round_trips_now double precision, round_trips_after double precision)
    AS 'MODULE_PATHNAME', 'ddb_advise' LANGUAGE c;
COMMENT ON FUNCTION ddb.advise() IS 'the statements that give all tables of the workload their best layouts';

CREATE FUNCTION ddb.set_capacity(site text, bytes bigint) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_set_capacity' LANGUAGE c;
COMMENT ON FUNCTION ddb.set_capacity IS 'limits what advice may put at a site; null for no limit';

CREATE FUNCTION ddb.pin(relation regclass, sites text[], predicate text DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_pin' LANGUAGE c;
COMMENT ON FUNCTION ddb.pin IS 'makes advice keep some rows, or all, to these sites';

CREATE FUNCTION ddb.unpin(relation regclass, predicate text DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_unpin' LANGUAGE c;
COMMENT ON FUNCTION ddb.unpin IS 'removes a pin of a table, or all of them';

CREATE VIEW ddb.capacities AS
    SELECT c.site, c.bytes FROM ddb.capacity_catalog c JOIN ddb.site_catalog s ON s.name = c.site;
COMMENT ON VIEW ddb.capacities IS 'the bytes of rows that advice may put at each site';

CREATE VIEW ddb.pins AS
    SELECT relation, sites, predicate FROM ddb.pin_catalog JOIN pg_class c ON c.oid = relation;
COMMENT ON VIEW ddb.pins IS 'the rows that advice keeps to some sites';

GRANT SELECT ON ddb.workload, ddb.capacities, ddb.pins TO PUBLIC;

-- Links and partitioned views

CREATE FUNCTION ddb.link(name text, conninfo text DEFAULT NULL, far_schema text DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_link' LANGUAGE c;
COMMENT ON FUNCTION ddb.link IS 'imports the tables of another database, or brings them up to date';

CREATE FUNCTION ddb.unlink(name text, cascade boolean DEFAULT false) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_unlink' LANGUAGE c;
COMMENT ON FUNCTION ddb.unlink IS 'drops a link and its tables';

CREATE FUNCTION ddb.create_partitioned_view(name text, VARIADIC members regclass[]) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_create_partitioned_view' LANGUAGE c;
COMMENT ON FUNCTION ddb.create_partitioned_view IS 'makes one writable view of tables that CHECK constraints tell apart';

CREATE FUNCTION ddb.table_default(anyelement) RETURNS anyelement
    AS 'MODULE_PATHNAME', 'ddb_table_default' LANGUAGE c STABLE PARALLEL SAFE;
COMMENT ON FUNCTION ddb.table_default IS 'as a default, stands for that of the table that stores the row';

CREATE FUNCTION ddb.partitioned_view() RETURNS trigger
    AS 'MODULE_PATHNAME', 'ddb_partitioned_view' LANGUAGE c;
COMMENT ON FUNCTION ddb.partitioned_view IS 'as a trigger, marks a view whose writes go to its members';

-- Looking inside

CREATE VIEW ddb.sites AS
    SELECT s.name, s.site = f.local_site AS is_local,
           array_to_string(server.srvoptions, ' ') AS address
    FROM ddb.site_catalog s
    CROSS JOIN ddb.federation_catalog f
    JOIN pg_foreign_server server ON server.srvname = s.name;
COMMENT ON VIEW ddb.sites IS 'the sites of the federation';

CREATE VIEW ddb.links AS
    SELECT s.srvname::text COLLATE "default" AS name,
           (SELECT string_agg(option_name || '=' || option_value, ' ' ORDER BY option_name)
            FROM pg_options_to_table(s.srvoptions)
            WHERE option_name IN ('service', 'host', 'hostaddr', 'port', 'dbname')) AS address,
           pg_get_userbyid(s.srvowner) AS owner,
           (SELECT option_value FROM pg_options_to_table(s.srvoptions) WHERE option_name = 'far_schema') AS far_schema
    FROM pg_foreign_server s JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw
    WHERE w.fdwname = 'ddb' AND NOT EXISTS (SELECT FROM ddb.site_catalog WHERE name = s.srvname);
COMMENT ON VIEW ddb.links IS 'the databases that are reached but are not sites';

CREATE VIEW ddb.fragments AS
    WITH RECURSIVE lineage (relation, parent, root) AS (
        SELECT relation, NULL::regclass, relation FROM ddb.layout_catalog WHERE parent_key IS NULL AND method <> 'g'
        UNION ALL
        SELECT l.relation, lineage.relation, lineage.root
        FROM lineage
        JOIN pg_constraint c ON c.confrelid = lineage.relation
        JOIN ddb.layout_catalog l ON l.relation = c.conrelid AND l.parent_key = c.conname
    )
    SELECT l.relation, f.name,
           CASE WHEN l.parent IS NULL THEN f.predicate END AS predicate,
           (SELECT array_agg(a.attname::text COLLATE "default" ORDER BY a.attnum)
            FROM ddb.layout_catalog s
            JOIN ddb.fragment_catalog g ON g.relation = ANY (s.groups) AND g.name = f.name
            JOIN pg_index k ON k.indrelid = g.relation AND k.indisprimary
            JOIN pg_attribute p ON p.attrelid = g.relation AND p.attnum > 0 AND p.attnum <> ALL (k.indkey)
            JOIN pg_attribute a ON a.attrelid = s.relation AND a.attname = p.attname AND NOT a.attisdropped
            WHERE s.relation = l.relation) AS columns,
           ('{sync,async,snapshot,merge,majority}'::text[])[f.replication + 1] AS replication,
           ARRAY(SELECT s.name FROM unnest(f.sites) WITH ORDINALITY u (site, n)
                 JOIN ddb.site_catalog s USING (site) ORDER BY n) AS sites,
           l.parent
    FROM lineage l JOIN ddb.fragment_catalog f ON f.relation = l.root
    UNION ALL
    SELECT v.relation, format('%s.%I', m.relnamespace::regnamespace, m.relname) COLLATE "default",
           (SELECT string_agg(pg_get_expr(conbin, conrelid), ' AND ' ORDER BY conname) FROM pg_constraint
            WHERE conrelid = m.oid AND contype = 'c' AND convalidated),
           NULL, 'sync', ARRAY[coalesce(s.srvname::text COLLATE "default", ddb.local_site(), 'local')], NULL
    FROM (SELECT DISTINCT t.tgrelid::regclass, d.refobjid
          FROM pg_trigger t
          JOIN pg_rewrite r ON r.ev_class = t.tgrelid AND r.ev_type = '1'
          JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
          WHERE t.tgfoid = 'ddb.partitioned_view'::regproc AND d.refclassid = 'pg_class'::regclass
            AND d.refobjid <> t.tgrelid) v (relation, member)
    JOIN pg_class m ON m.oid = v.member
    LEFT JOIN pg_foreign_table ft ON ft.ftrelid = m.oid
    LEFT JOIN pg_foreign_server s ON s.oid = ft.ftserver;
COMMENT ON VIEW ddb.fragments IS 'the fragments of global tables, and the members of partitioned views';

CREATE VIEW ddb.copies AS
    SELECT f.relation, f.name AS fragment, u.site, n = 1 AS is_primary, coalesce(s.state, 'current') AS state,
           CASE WHEN s.state IS NULL THEN interval '0' ELSE s.lag END AS lag
    FROM ddb.fragments f CROSS JOIN unnest(sites) WITH ORDINALITY u (site, n)
    LEFT JOIN ddb.copy_states() s ON (s.relation, s.fragment, s.site) = (f.relation, f.name, u.site);
COMMENT ON VIEW ddb.copies IS 'where each fragment is stored';

CREATE FUNCTION ddb.site_distances(
    OUT site text, OUT round_trip_ms real, OUT bytes_per_ms real, OUT slowness real) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'ddb_site_distances' LANGUAGE c;
COMMENT ON FUNCTION ddb.site_distances IS 'part of the view ddb.distances';

CREATE VIEW ddb.distances AS SELECT * FROM ddb.site_distances();
COMMENT ON VIEW ddb.distances IS 'how far away and how fast each other site has been, as seen from this one';

GRANT SELECT ON ddb.sites, ddb.links, ddb.fragments, ddb.copies, ddb.distances TO PUBLIC;

CREATE FUNCTION ddb.diagram(VARIADIC relations regclass[] DEFAULT NULL) RETURNS text
    AS 'MODULE_PATHNAME', 'ddb_diagram' LANGUAGE c STABLE;
COMMENT ON FUNCTION ddb.diagram IS 'draws sites, fragments, copies and parents as a Mermaid flowchart';

-- Functional dependencies

CREATE FUNCTION ddb.fd_violations(relation anyelement, determinant text[], dependent text[])
    RETURNS SETOF anyelement AS 'MODULE_PATHNAME', 'ddb_fd_violations' LANGUAGE c STABLE;
COMMENT ON FUNCTION ddb.fd_violations IS 'the rows that share a determinant with another, but not what depends on it';

CREATE TYPE ddb.dependency AS (
    determinant text[],
    dependent text[]
);
COMMENT ON TYPE ddb.dependency IS 'some columns of a table, and others that they should determine';

CREATE FUNCTION ddb.dependency(determinant text[], dependent text[])
    RETURNS ddb.dependency LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN ROW(determinant, dependent)::ddb.dependency;
COMMENT ON FUNCTION ddb.dependency IS 'describes a dependency for ddb.check_dependencies';

CREATE FUNCTION ddb.check_dependencies(relation anyelement, VARIADIC dependencies ddb.dependency[])
    RETURNS TABLE (determinant text[], dependent text[], violation anyelement)
    AS 'MODULE_PATHNAME', 'ddb_check_dependencies' LANGUAGE c STABLE;
COMMENT ON FUNCTION ddb.check_dependencies IS 'the rows that break any of several dependencies, found together';

-- Transactions

CREATE FUNCTION ddb.is_site(federation bigint, site integer) RETURNS boolean
    AS 'MODULE_PATHNAME', 'ddb_is_site' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.is_site IS 'whether this database is that site of that federation';

CREATE FUNCTION ddb.keep_snapshots(origin integer, stamps bigint[], times bigint[], source bigint, sent_at bigint)
    RETURNS void AS 'MODULE_PATHNAME', 'ddb_keep_snapshots' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.keep_snapshots IS 'holds snapshots ready for the lasting transactions of another site';

CREATE FUNCTION ddb.commit_stamp(gid text) RETURNS bigint
    AS 'MODULE_PATHNAME', 'ddb_commit_stamp' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.commit_stamp IS 'where a transaction that this site committed stands among all commits';

CREATE FUNCTION ddb.postpone_commit(token bigint, stamp bigint) RETURNS boolean
    AS 'MODULE_PATHNAME', 'ddb_postpone_commit' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.postpone_commit IS 'makes a transaction that is still collecting votes commit after a reader';

CREATE FUNCTION ddb.commit_outcome(gid text) RETURNS text
    AS 'MODULE_PATHNAME', 'ddb_commit_outcome' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.commit_outcome IS 'what this site decided for a transaction that is still prepared';

CREATE FUNCTION ddb.prepared_transactions(
    OUT gid text, OUT origin text, OUT since timestamptz, OUT doubt text) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'ddb_prepared_transactions' LANGUAGE c;
COMMENT ON FUNCTION ddb.prepared_transactions IS 'part of the view ddb.transactions';

CREATE FUNCTION ddb.open_transactions(
    OUT pid integer, OUT origin text, OUT origin_pid integer, OUT since timestamptz) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'ddb_open_transactions' LANGUAGE c;
COMMENT ON FUNCTION ddb.open_transactions IS 'part of the view ddb.transactions';

CREATE FUNCTION ddb.lock_waits(
    OUT waiter text, OUT holder text, OUT waiter_pid integer, OUT since bigint,
    OUT is_in_database boolean, OUT description text) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'ddb_lock_waits' LANGUAGE c;
COMMENT ON FUNCTION ddb.lock_waits IS 'which distributed transactions wait for which at this server';

CREATE FUNCTION ddb.link_doubts(
    OUT gid text, OUT link text, OUT since timestamptz, OUT doubt text) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'ddb_link_doubts' LANGUAGE c;
COMMENT ON FUNCTION ddb.link_doubts IS 'part of the view ddb.transactions';

CREATE FUNCTION ddb.link_sessions(
    OUT transaction text, OUT server bigint, OUT pid integer, OUT origin_pid integer, OUT token bigint,
    OUT awaits_reply boolean, OUT mapping oid, OUT link text) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'ddb_link_sessions' LANGUAGE c;
COMMENT ON FUNCTION ddb.link_sessions IS 'which processes, here and at links, work for which distributed transactions';

CREATE FUNCTION ddb.link_waits(
    mapping oid, OUT server text, OUT waiter text, OUT blocker text, OUT blocker_gid text,
    OUT since text, OUT description text) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'ddb_link_waits' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.link_waits IS 'which processes wait for which at the server of a link';

REVOKE ALL ON FUNCTION ddb.is_site, ddb.keep_snapshots, ddb.commit_stamp, ddb.postpone_commit, ddb.commit_outcome,
    ddb.prepared_transactions, ddb.open_transactions, ddb.lock_waits, ddb.link_doubts, ddb.link_sessions, ddb.link_waits FROM PUBLIC;

CREATE VIEW ddb.transactions AS
SELECT 'open' AS state, origin, since, pid, origin_pid, NULL AS gid, NULL AS reason, NULL AS link
FROM ddb.open_transactions()
UNION ALL
SELECT CASE WHEN doubt IS NULL THEN 'prepared' ELSE 'in doubt' END, origin, since, NULL, NULL, gid, doubt, NULL
FROM ddb.prepared_transactions()
UNION ALL
SELECT 'in doubt', ddb.local_site(), since, NULL, NULL, gid, doubt, link
FROM ddb.link_doubts();
COMMENT ON VIEW ddb.transactions IS 'distributed transactions that are open, prepared or in doubt here or at links';

GRANT EXECUTE ON FUNCTION ddb.prepared_transactions, ddb.open_transactions, ddb.link_doubts TO pg_read_all_stats;
GRANT SELECT ON ddb.transactions TO pg_read_all_stats;

-- Operations

CREATE FUNCTION ddb.doctor(patience interval DEFAULT '5 min')
    RETURNS TABLE (problem text, site text, detail text, fix text)
    AS 'MODULE_PATHNAME', 'ddb_doctor' LANGUAGE c;
COMMENT ON FUNCTION ddb.doctor IS 'lists the faults of set-up and health at all sites, each with its fix';

CREATE FUNCTION ddb.site_faults(patience interval, sites bigint)
    RETURNS TABLE (problem text, site text, detail text, fix text)
    AS 'MODULE_PATHNAME', 'ddb_site_faults' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.site_faults IS 'one site''s part of ddb.doctor';

CREATE FUNCTION ddb.shared_definitions()
    RETURNS TABLE (object text, kind text, part text, definition text)
    AS 'MODULE_PATHNAME', 'ddb_shared_definitions' LANGUAGE c;
COMMENT ON FUNCTION ddb.shared_definitions IS 'what ddb.doctor expects to be the same at every site';

CREATE FUNCTION ddb.fragment_sizes(of_relation regclass DEFAULT NULL)
    RETURNS TABLE (site text, relation regclass, fragment text, row_count bigint, bytes bigint)
    AS 'MODULE_PATHNAME', 'ddb_fragment_sizes' LANGUAGE c;
COMMENT ON FUNCTION ddb.fragment_sizes IS 'counts the rows and bytes in each copy of each fragment';

CREATE FUNCTION ddb.measure_copies(relation regclass)
    RETURNS TABLE (leaf oid, fragment text, row_count bigint, bytes bigint)
    AS 'MODULE_PATHNAME', 'ddb_measure_copies' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.measure_copies IS 'one site''s part of ddb.fragment_sizes';

CREATE FUNCTION ddb.site_traffic()
    RETURNS TABLE (site text, connections bigint, statements bigint, round_trips bigint,
                   bytes_sent bigint, bytes_received bigint, errors bigint, since timestamptz)
    AS 'MODULE_PATHNAME', 'ddb_site_traffic' LANGUAGE c;
COMMENT ON FUNCTION ddb.site_traffic IS 'part of the view ddb.traffic';

CREATE VIEW ddb.traffic AS SELECT * FROM ddb.site_traffic();
COMMENT ON VIEW ddb.traffic IS 'what this site has asked of each other';

CREATE FUNCTION ddb.reset_traffic() RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_reset_traffic' LANGUAGE c;
COMMENT ON FUNCTION ddb.reset_traffic IS 'sets this site''s counters in ddb.traffic to zero';

CREATE FUNCTION ddb.site_waits()
    RETURNS TABLE (site text, waiter_site text, waiter_pid integer, blocker_site text, blocker_pid integer,
                   blocker_gid text, locktype text, mode text, relation text, since timestamptz)
    AS 'MODULE_PATHNAME', 'ddb_site_waits' LANGUAGE c;
COMMENT ON FUNCTION ddb.site_waits IS 'part of the view ddb.blocking';

CREATE FUNCTION ddb.site_sessions()
    RETURNS TABLE (site text, pid integer, role text, state text, query text)
    AS 'MODULE_PATHNAME', 'ddb_site_sessions' LANGUAGE c;
COMMENT ON FUNCTION ddb.site_sessions IS 'part of the view ddb.blocking';

CREATE VIEW ddb.blocking AS
    WITH sessions AS MATERIALIZED (SELECT * FROM ddb.site_sessions())
    SELECT w.*, waiter.role AS waiter_role, waiter.query AS waiter_query,
           blocker.role AS blocker_role, blocker.state AS blocker_state, blocker.query AS blocker_query
    FROM ddb.site_waits() w
    LEFT JOIN sessions waiter ON (waiter.site, waiter.pid) = (w.waiter_site, w.waiter_pid)
    LEFT JOIN sessions blocker ON (blocker.site, blocker.pid) = (w.blocker_site, w.blocker_pid);
COMMENT ON VIEW ddb.blocking IS 'which sessions wait for which, at all sites';

REVOKE ALL ON FUNCTION ddb.doctor, ddb.site_faults, ddb.shared_definitions, ddb.measure_copies, ddb.reset_traffic,
    ddb.site_waits, ddb.site_sessions FROM PUBLIC;
GRANT EXECUTE ON FUNCTION ddb.doctor TO pg_monitor;
GRANT EXECUTE ON FUNCTION ddb.site_waits, ddb.site_sessions TO pg_read_all_stats;
GRANT SELECT ON ddb.blocking TO pg_read_all_stats;
GRANT SELECT ON ddb.traffic TO PUBLIC;

-- For ddb's own use

CREATE FUNCTION ddb.serve(request bytea) RETURNS bytea
    AS 'MODULE_PATHNAME', 'ddb_serve' LANGUAGE c STRICT;
REVOKE ALL ON FUNCTION ddb.serve FROM PUBLIC;
COMMENT ON FUNCTION ddb.serve IS 'does work for another site';

CREATE FUNCTION ddb.read_stock(request bytea) RETURNS bytea
    AS 'MODULE_PATHNAME', 'ddb_read_stock' LANGUAGE c STRICT;
REVOKE ALL ON FUNCTION ddb.read_stock FROM PUBLIC;
COMMENT ON FUNCTION ddb.read_stock IS 'gives another site the rows that were kept for its join';

CREATE FUNCTION ddb.define(parts text[], caller text) RETURNS void
    AS 'MODULE_PATHNAME', 'ddb_define' LANGUAGE c STRICT;
REVOKE ALL ON FUNCTION ddb.define FROM PUBLIC;
COMMENT ON FUNCTION ddb.define IS 'creates the objects that another site describes, or compares them';

CREATE FUNCTION ddb.site_facts(OUT version text, OUT is_preloaded boolean, OUT site text)
    AS 'MODULE_PATHNAME', 'ddb_site_facts' LANGUAGE c;
REVOKE ALL ON FUNCTION ddb.site_facts FROM PUBLIC;
COMMENT ON FUNCTION ddb.site_facts IS 'what another site checks before it trusts an address';

CREATE FUNCTION ddb.row_home(relation regclass, VARIADIC placement "any") RETURNS integer
    AS 'MODULE_PATHNAME', 'ddb_row_home' LANGUAGE c STABLE PARALLEL SAFE;
COMMENT ON FUNCTION ddb.row_home IS 'numbers the set of sites that a stored row belongs at';

CREATE FUNCTION ddb.known_home(relation regclass, VARIADIC placement "any") RETURNS integer
    AS 'MODULE_PATHNAME', 'ddb_known_home' LANGUAGE c STABLE PARALLEL SAFE;
COMMENT ON FUNCTION ddb.known_home IS 'like ddb.row_home, but -1 for a row that belongs nowhere';

CREATE FUNCTION ddb.key_digest(nulls_are_equal boolean, VARIADIC key "any") RETURNS bytea
    AS 'MODULE_PATHNAME', 'ddb_key_digest' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION ddb.key_digest IS 'stands for a unique key whose columns are stored apart';

CREATE FUNCTION ddb.fingerprint(VARIADIC parts "any") RETURNS bytea
    AS 'MODULE_PATHNAME', 'ddb_fingerprint' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION ddb.fingerprint IS 'at most 32 bytes that differ whenever the values do';

CREATE FUNCTION ddb.leaf_number(relation regclass, leaf oid) RETURNS integer
    AS 'MODULE_PATHNAME', 'ddb_leaf_number' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION ddb.leaf_number IS 'numbers a partition alike at every site';

CREATE FUNCTION ddb.row_place(relation regclass, leaf oid) RETURNS cid
    AS 'MODULE_PATHNAME', 'ddb_row_place' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION ddb.row_place IS 'tells a cursor the site and the partition that a row was read in';

CREATE FUNCTION ddb.bloom_add(filter bytea, size integer, VARIADIC keys "any") RETURNS bytea
    AS 'MODULE_PATHNAME', 'ddb_bloom_add' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION ddb.bloom_add IS 'part of the aggregate ddb.bloom';

CREATE FUNCTION ddb.bloom_combine(bytea, bytea) RETURNS bytea
    AS 'MODULE_PATHNAME', 'ddb_bloom_combine' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION ddb.bloom_combine IS 'part of the aggregate ddb.bloom';

CREATE AGGREGATE ddb.bloom(size integer, VARIADIC keys "any") (
    SFUNC = ddb.bloom_add, COMBINEFUNC = ddb.bloom_combine, STYPE = bytea, PARALLEL = SAFE);
COMMENT ON AGGREGATE ddb.bloom(integer, "any") IS 'a Bloom filter of the keys of a join';

CREATE FUNCTION ddb.bloom_hash(VARIADIC keys "any") RETURNS bigint
    AS 'MODULE_PATHNAME', 'ddb_bloom_hash' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION ddb.bloom_hash IS 'the hash by which a Bloom filter knows these keys';

CREATE FUNCTION ddb.bloom_passes(filter bytea, VARIADIC keys "any") RETURNS boolean
    AS 'MODULE_PATHNAME', 'ddb_bloom_passes' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION ddb.bloom_passes IS 'whether a Bloom filter may hold these keys';

CREATE FUNCTION ddb.variance(count numeric, sum numeric, sum_of_squares numeric, is_of_sample boolean, takes_root boolean)
    RETURNS numeric AS 'MODULE_PATHNAME', 'ddb_variance' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION ddb.variance IS 'a variance or standard deviation, from the sums that sites send';

CREATE AGGREGATE ddb.moments(double precision[]) (
    SFUNC = pg_catalog.float8_combine, STYPE = double precision[], INITCOND = '{0,0,0}', PARALLEL = SAFE);
COMMENT ON AGGREGATE ddb.moments(double precision[]) IS 'combines what sites send for the variance of floats';

CREATE FUNCTION ddb.setval(regclass, bigint) RETURNS bigint
    AS 'MODULE_PATHNAME', 'ddb_setval' LANGUAGE c STRICT;
CREATE FUNCTION ddb.setval(regclass, bigint, boolean) RETURNS bigint
    AS 'MODULE_PATHNAME', 'ddb_setval' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.setval(regclass, bigint) IS 'stands in for setval at a site';
COMMENT ON FUNCTION ddb.setval(regclass, bigint, boolean) IS 'stands in for setval at a site';

CREATE FUNCTION ddb.currval(regclass) RETURNS bigint
    AS 'MODULE_PATHNAME', 'ddb_currval' LANGUAGE c STRICT;
COMMENT ON FUNCTION ddb.currval IS 'stands in for currval at a site';

-- What pg_dump writes.  The other tables mean something only to the server that filled them.

SELECT pg_extension_config_dump('ddb.federation_catalog', '');
SELECT pg_extension_config_dump('ddb.site_catalog', '');
SELECT pg_extension_config_dump('ddb.tenure_catalog', '');
SELECT pg_extension_config_dump('ddb.layout_catalog', '');
SELECT pg_extension_config_dump('ddb.fragment_catalog', '');
SELECT pg_extension_config_dump('ddb.sequence_catalog', '');
SELECT pg_extension_config_dump('ddb.view_catalog', '');
SELECT pg_extension_config_dump('ddb.object_catalog', '');
SELECT pg_extension_config_dump('ddb.role_catalog', '');
SELECT pg_extension_config_dump('ddb.stale_catalog', '');
SELECT pg_extension_config_dump('ddb.capacity_catalog', '');
SELECT pg_extension_config_dump('ddb.pin_catalog', '');
SELECT pg_extension_config_dump('ddb.change_catalog', '');
SELECT pg_extension_config_dump('ddb.feed_catalog', '');
SELECT pg_extension_config_dump('ddb.intake_catalog', '');
SELECT pg_extension_config_dump('ddb.version_catalog', '');
SELECT pg_extension_config_dump('ddb.parity_catalog', -- with the dump's own time; see backup_time.h
    $$UNION ALL SELECT '-', 0, 'b', (extract(epoch FROM coalesce(CASE WHEN pg_is_in_recovery()
    THEN pg_last_xact_replay_timestamp() END, now()) - '2000-01-01Z') * 1e6)::int8 FROM ddb.federation_catalog$$);
SELECT pg_extension_config_dump('ddb.conflict_catalog', '');
SELECT pg_extension_config_dump('ddb.policy_catalog', '');
SELECT pg_extension_config_dump('ddb.refresh_catalog', '');
SELECT pg_extension_config_dump('ddb.ballot_catalog', 'WHERE question = 0');
