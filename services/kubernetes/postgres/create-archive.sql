-- The image runs this once, on an empty volume. The lines' role is not a superuser.
\set password `cat "$ARCHIVE_PASSWORD_FILE"`
CREATE ROLE linesim LOGIN PASSWORD :'password';
CREATE DATABASE linesim OWNER linesim;
