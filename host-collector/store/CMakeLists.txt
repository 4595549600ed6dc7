include(../markup/embed.cmake)
vmperf_import(sqlite HEADER sqlite3.h LIBRARY sqlite3 ARCHIVE libsqlite3.a PACKAGE libsqlite3-dev)
vmperf_import(z HEADER zlib.h LIBRARY z ARCHIVE libz.a PACKAGE zlib1g-dev)

vmperf_library(store
    SOURCES about.c coder.c database.c destination.c figures.c recorder.c recording.c replay.c sample_codec.c
            writer.c
    LINKS base model merge fleet system::jansson system::sqlite system::z Threads::Threads m)
vmperf_embed(store store_schema schema.sql)
