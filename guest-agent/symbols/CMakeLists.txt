vmperf_import_dw()
vmperf_import(lzma HEADER lzma.h LIBRARY lzma ARCHIVE liblzma.a PACKAGE liblzma-dev)
vmperf_import(iberty HEADER demangle.h SUBFOLDER libiberty LIBRARY iberty ARCHIVE libiberty.a
              PACKAGE libiberty-dev)

vmperf_library(LINKS base model privileges system::dw system::elf system::iberty system::lzma system::z)
