vmperf_import(sqlite HEADER sqlite3.h LIBRARY sqlite3 ARCHIVE libsqlite3.a PACKAGE libsqlite3-dev)
vmperf_import(z HEADER zlib.h LIBRARY z ARCHIVE libz.a PACKAGE zlib1g-dev)

vmperf_library(LINKS base model analysis analysis/merge history system::jansson system::sqlite system::z Threads::Threads)
vmperf_embed(store_schema schema.sql)
