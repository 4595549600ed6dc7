vmperf_import(z HEADER zlib.h LIBRARY z ARCHIVE libz.a PACKAGE zlib1g-dev)
vmperf_import(elf HEADER gelf.h LIBRARY elf ARCHIVE libelf.a PACKAGE libelf-dev)
target_link_libraries(system::elf INTERFACE system::z)
# From elfutils 0.189 on, the archive may also need zstd.
find_library(zstd_ARCHIVE libzstd.a)
if(zstd_ARCHIVE)
    target_link_libraries(system::elf INTERFACE $<$<BOOL:$<TARGET_PROPERTY:VMPERF_STATIC>>:${zstd_ARCHIVE}>)
    set_property(GLOBAL APPEND PROPERTY VMPERF_ARCHIVE_PACKAGES libzstd-dev)
endif()
vmperf_import(iberty HEADER libiberty/demangle.h LIBRARY iberty ARCHIVE libiberty.a PACKAGE libiberty-dev)

vmperf_library(LINKS base privileges system::elf system::iberty)
