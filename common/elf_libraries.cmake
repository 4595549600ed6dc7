# The imports of libelf, libdw and libbpf, with all that their static archives need. Each function makes the target
# system::NAME once. A folder that uses one calls it, so that a program's notices name only what it may contain.

# vmperf_import_compressor(NAME COMPRESSOR PACKAGE [OPTIONAL])
# The archive of system::NAME needs libCOMPRESSOR.a. With OPTIONAL, only some versions of it do.
function(vmperf_import_compressor name compressor package)
    find_library(${compressor}_ARCHIVE lib${compressor}.a)
    if(${compressor}_ARCHIVE)
        vmperf_archive_needs(${name} ${${compressor}_ARCHIVE})
        set_property(GLOBAL APPEND PROPERTY VMPERF_ARCHIVE_PACKAGES ${package})
    elseif(NOT OPTIONAL IN_LIST ARGN)
        set_property(GLOBAL APPEND PROPERTY VMPERF_MISSING_ARCHIVES ${compressor})
    endif()
endfunction()

function(vmperf_import_elf)
    if(TARGET system::elf)
        return()
    endif()
    vmperf_import(z HEADER zlib.h LIBRARY z ARCHIVE libz.a PACKAGE zlib1g-dev)
    vmperf_import(elf HEADER gelf.h LIBRARY elf ARCHIVE libelf.a PACKAGE libelf-dev)
    vmperf_archive_needs(elf system::z)
    # From elfutils 0.189 on. Debian's libelf-dev then depends on it.
    vmperf_import_compressor(elf zstd libzstd-dev OPTIONAL)
    add_library(elfutils_static STATIC ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/elfutils_static.c)
    vmperf_archive_needs(elf elfutils_static)
endfunction()

function(vmperf_import_dw)
    if(TARGET system::dw)
        return()
    endif()
    vmperf_import_elf()
    vmperf_import(dw HEADER elfutils/libdw.h LIBRARY dw ARCHIVE libdw.a PACKAGE libdw-dev)
    target_link_libraries(system::dw INTERFACE system::elf)
    vmperf_archive_needs(dw system::elf system::z Threads::Threads ${CMAKE_DL_LIBS} -Wl,--wrap=dlopen)
    vmperf_import_compressor(dw lzma liblzma-dev)
    vmperf_import_compressor(dw bz2 libbz2-dev)
endfunction()

function(vmperf_import_bpf)
    if(TARGET system::bpf)
        return()
    endif()
    vmperf_import_elf()
    vmperf_import(bpf HEADER bpf/libbpf.h LIBRARY bpf ARCHIVE libbpf.a PACKAGE libbpf-dev)
    vmperf_archive_needs(bpf system::elf system::z)

    # Versions from 0.6 on compile, but before 1.0 a failed call gives an error pointer where we expect NULL.
    set(header ${bpf_INCLUDE_DIR}/bpf/libbpf_version.h)
    set(found "older than 0.6")
    if(EXISTS ${header})
        file(STRINGS ${header} numbers REGEX "^#define LIBBPF_M(AJ|IN)OR_VERSION ")
        list(TRANSFORM numbers REPLACE ".* " "")
        list(JOIN numbers . found)
    endif()
    if(NOT found VERSION_GREATER_EQUAL 1.0)
        message(FATAL_ERROR "libbpf 1.0 or later is needed, and the one in ${bpf_INCLUDE_DIR} is ${found}. "
                "Install a newer one and give its prefix in CMAKE_PREFIX_PATH, in a new build folder; or use the "
                "static programs that `./dev package` makes on Debian.")
    endif()
endfunction()
