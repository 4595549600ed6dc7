-- Format 1 of a vmperf recording. A later release may add tables, columns, views and keys of `about`
-- without changing the format's number. It raises the number only if this release would misread the file.

-- schema.c replaces each $-name with the columns of those rows of the table of figures.

-- What `vmperf report` reads.

CREATE TABLE about (key TEXT PRIMARY KEY, value) WITHOUT ROWID;

CREATE TABLE sample (
    id INTEGER PRIMARY KEY,     -- 1, 2, 3, ...
    wall_ns INTEGER NOT NULL,
    elapsed_ns INTEGER NOT NULL,
    is_key INTEGER NOT NULL,    -- the readings depend on no earlier sample
    size INTEGER NOT NULL,      -- of the readings, inflated
    readings BLOB NOT NULL,     -- the raw readings of every VM, as a zlib stream
    sections_size INTEGER NOT NULL,
    sections BLOB NOT NULL      -- likewise, the named sections. The first release wrote neither column.
);

CREATE TABLE identity (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, vm_id TEXT NOT NULL,
    uuid TEXT, exe TEXT, pid INTEGER, vcpus INTEGER,
    aliases TEXT                -- a JSON list. The first release did not write it.
);

-- What the views read: the intervals as the recording release merged them. Words are ids of `word`.
-- A count is a number if it was counted with full coverage, and else [value, status word, coverage in millionths].
-- `counts` and `reasons` are JSON lists without their outer brackets.

CREATE TABLE word (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE);

CREATE TABLE vm_row (
    id INTEGER PRIMARY KEY, sample INTEGER NOT NULL, identity INTEGER NOT NULL, span_ns INTEGER NOT NULL,
    agent INTEGER NOT NULL, vpmu INTEGER NOT NULL, vpmu_reason INTEGER,
    exits INTEGER, exits_lost INTEGER $fixed_vm_figures $named_vm_figures,
    event_names INTEGER,        -- a word that is a JSON list
    counts TEXT,                -- guest count, host count, ...
    reasons TEXT,               -- word, count, time_ns, word, ...
    state INTEGER
);

CREATE TABLE target_row (
    vm_row INTEGER NOT NULL, name INTEGER NOT NULL, kind INTEGER NOT NULL,
    extra_ns INTEGER,           -- by how much its span is longer than its VM's
    incomplete INTEGER, method INTEGER, method_reason INTEGER $fixed_target_figures $named_target_figures,
    event_names INTEGER,
    counts TEXT                 -- count, ...
);

-- A row of a list of a VM, of a target (with `target`), or of an exit reason (with `reason`). The views say which
-- list has which number, and what its figures are.
CREATE TABLE list_row (
    list INTEGER NOT NULL,
    vm_row INTEGER NOT NULL,
    target INTEGER,
    reason INTEGER,
    kind INTEGER NOT NULL,
    id INTEGER NOT NULL,
    name INTEGER $row_figures
);

-- The views are the stable interface for SQL. What was not measured is NULL.

CREATE VIEW vms AS SELECT name, vm_id, uuid, pid, exe, vcpus, aliases FROM identity;

CREATE VIEW vm_span AS
SELECT vm_row.*, identity.name AS vm, identity.vm_id, sample.elapsed_ns / 1e9 AS elapsed,
       strftime('%Y-%m-%dT%H:%M:%S', sample.wall_ns / 1000000000, 'unixepoch')
           || printf('.%03dZ', sample.wall_ns / 1000000 % 1000) AS time
FROM vm_row JOIN sample ON sample.id = vm_row.sample JOIN identity ON identity.id = vm_row.identity;

CREATE VIEW vm_intervals AS
SELECT time, elapsed, span_ns / 1e9 AS seconds, vm, vm_id,
       (SELECT text FROM word WHERE id = agent) AS agent,
       (SELECT text FROM word WHERE id = vpmu) AS vpmu,
       (SELECT text FROM word WHERE id = vpmu_reason) AS vpmu_reason
       $fixed_vm_figures, exits, exits_lost,
       (SELECT text FROM word WHERE id = state) AS state $named_vm_figures
FROM vm_span;

CREATE VIEW target_intervals AS
SELECT time, elapsed, (v.span_ns + t.extra_ns) / 1e9 AS seconds, vm, vm_id,
       (SELECT text FROM word WHERE id = t.name) AS target,
       (SELECT text FROM word WHERE id = t.kind) AS kind
       $fixed_target_figures,
       (SELECT text FROM word WHERE id = t.incomplete) AS incomplete,
       (SELECT text FROM word WHERE id = t.method) AS method $named_target_figures,
       (SELECT text FROM word WHERE id = t.method_reason) AS method_reason
FROM target_row t JOIN (SELECT id, time, elapsed, span_ns, vm, vm_id FROM vm_span) v ON v.id = t.vm_row;

CREATE VIEW target_events AS
SELECT time, elapsed, (v.span_ns + t.extra_ns) / 1e9 AS seconds, vm, vm_id,
       (SELECT text FROM word WHERE id = t.name) AS target,
       (SELECT json_extract(text, printf('$[%d]', c.key)) FROM word WHERE id = t.event_names) AS event,
       CASE c.type WHEN 'array' THEN json_extract(c.value, '$[0]') ELSE c.value END AS value,
       CASE c.type WHEN 'array' THEN (SELECT text FROM word WHERE id = json_extract(c.value, '$[1]'))
           ELSE 'counted' END AS status,
       CASE c.type WHEN 'array' THEN json_extract(c.value, '$[2]') / 1e6 ELSE 1.0 END AS coverage
FROM target_row t JOIN vm_span v ON v.id = t.vm_row, json_each('[' || t.counts || ']') c;

CREATE VIEW host_events AS
SELECT time, elapsed, span_ns / 1e9 AS seconds, vm, vm_id,
       (SELECT json_extract(text, printf('$[%d]', c.key / 2)) FROM word WHERE id = v.event_names) AS event,
       CASE c.key % 2 WHEN 0 THEN 'guest' ELSE 'host' END AS mode,
       CASE c.type WHEN 'array' THEN json_extract(c.value, '$[0]') ELSE c.value END AS value,
       CASE c.type WHEN 'array' THEN (SELECT text FROM word WHERE id = json_extract(c.value, '$[1]'))
           ELSE 'counted' END AS status,
       CASE c.type WHEN 'array' THEN json_extract(c.value, '$[2]') / 1e6 ELSE 1.0 END AS coverage
FROM vm_span v, json_each('[' || v.counts || ']') c;

CREATE VIEW exit_reasons AS
SELECT time, elapsed, span_ns / 1e9 AS seconds, vm, vm_id,
       (SELECT text FROM word WHERE id = r.value) AS reason,
       json_extract(r.json, printf('$[%d]', r.key + 1)) AS count,
       json_extract(r.json, printf('$[%d]', r.key + 2)) AS time_ns
FROM vm_span v, json_each('[' || v.reasons || ']') r WHERE r.key % 3 = 0;

CREATE VIEW list_span AS
SELECT time, elapsed, span_ns / 1e9 AS seconds, vm, vm_id, list, r.id $row_figures,
    (SELECT text FROM word WHERE id = r.target) AS target,
    (SELECT text FROM word WHERE id = r.reason) AS reason,
    (SELECT text FROM word WHERE id = r.kind) AS kind,
    (SELECT text FROM word WHERE id = r.name) AS name
FROM list_row r JOIN vm_span v ON v.id = r.vm_row;

-- schema.c adds a view for each row of the table of lists.
