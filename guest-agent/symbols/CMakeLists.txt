vmperf_import_elf()
vmperf_import(iberty HEADER demangle.h SUBFOLDER libiberty LIBRARY iberty ARCHIVE libiberty.a
              PACKAGE libiberty-dev)

vmperf_library(LINKS base privileges system::elf system::iberty)
