include(../markup/embed.cmake)
vmperf_import(z HEADER zlib.h LIBRARY z ARCHIVE libz.a PACKAGE zlib1g-dev)

vmperf_library(flame
    SOURCES folded.c formats.c html.c palette.c pprof.c ranking.c report.c svg.c
    LINKS markup stacks wire system::z)
vmperf_embed(flame flame_script flame.js)
vmperf_embed(flame flame_style flame.css)
