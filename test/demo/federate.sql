\c :edinburgh
CREATE EXTENSION ddb;
\c :manchester
CREATE EXTENSION ddb;
\c :london
CREATE EXTENSION ddb;

SELECT ddb.create_federation('london', :'london');
SELECT ddb.add_site('manchester', :'manchester');
SELECT ddb.add_site('edinburgh', :'edinburgh');
