vmperf_import(z HEADER zlib.h LIBRARY z ARCHIVE libz.a PACKAGE zlib1g-dev)
vmperf_library(LINKS base model stacks wire analysis views/markup system::z)
vmperf_embed(flame_script flame.js)
vmperf_embed(flame_style flame.css)
