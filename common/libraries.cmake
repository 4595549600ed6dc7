# How this project declares its own libraries and finds the distribution's.

# vmperf_library([LINKS dependency...])
# Makes a library of the C files in the current folder. Its headers are included by their path below the top-level
# folder, as in "collect/exits/exits.h", and other libraries name it by the same path in their LINKS.
# The lint refuses an include from a folder that is not in LINKS (tests/support/check_layout.py).
# It sets `library` to the name of the CMake target.
function(vmperf_library)
    cmake_parse_arguments(ARG "" "" "LINKS" ${ARGN})
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
    string(REGEX MATCH "^([^/]+)/(.*)" path ${path})
    set(top ${PROJECT_SOURCE_DIR}/${CMAKE_MATCH_1})
    string(REPLACE / . name ${CMAKE_MATCH_2})
    list(TRANSFORM ARG_LINKS REPLACE / .)
    file(GLOB sources CONFIGURE_DEPENDS *.c)
    list(FILTER sources EXCLUDE REGEX "\\.bpf\\.c$|/main\\.c$")
    add_library(${name} STATIC ${sources})
    target_include_directories(${name} PUBLIC ${top})
    target_link_libraries(${name} PUBLIC instrumentation ${ARG_LINKS})
    set_property(GLOBAL APPEND PROPERTY VMPERF_LIBRARIES ${name})
    set(library ${name} PARENT_SCOPE)
endfunction()

# vmperf_add_folders(DIRECTORY)
# Adds each folder below DIRECTORY that has a CMakeLists.txt.
function(vmperf_add_folders directory)
    file(GLOB lists CONFIGURE_DEPENDS ${directory}/*/CMakeLists.txt ${directory}/*/*/CMakeLists.txt)
    foreach(list ${lists})
        get_filename_component(folder ${list} DIRECTORY)
        add_subdirectory(${folder})
    endforeach()
endfunction()

# vmperf_import(NAME HEADER file [SUBFOLDER name] LIBRARY name... PACKAGE debian-package [ARCHIVE name...])
# Makes the target system::NAME, once. SUBFOLDER is where only some distributions keep the header.
# A library that the agent uses gives the names of its ARCHIVE:
# a program with the property VMPERF_STATIC links that, and every other program the shared object.
function(vmperf_import name)
    if(TARGET system::${name})
        return()
    endif()
    cmake_parse_arguments(ARG "" "HEADER;SUBFOLDER;PACKAGE" "LIBRARY;ARCHIVE" ${ARGN})
    find_path(${name}_INCLUDE_DIR ${ARG_HEADER} PATH_SUFFIXES ${ARG_SUBFOLDER})
    find_library(${name}_LIBRARY NAMES ${ARG_LIBRARY})
    if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
        message(FATAL_ERROR "${name} is missing: install its development files (Debian: ${ARG_PACKAGE})")
    endif()
    set(file ${${name}_LIBRARY})
    if(ARG_ARCHIVE)
        find_library(${name}_ARCHIVE NAMES ${ARG_ARCHIVE})
        if(${name}_ARCHIVE)
            add_library(archive::${name} STATIC IMPORTED GLOBAL)
            set_target_properties(archive::${name} PROPERTIES IMPORTED_LOCATION ${${name}_ARCHIVE})
            set(file $<IF:$<BOOL:$<TARGET_PROPERTY:VMPERF_STATIC>>,archive::${name},${file}>)
            set_property(GLOBAL APPEND PROPERTY VMPERF_ARCHIVE_PACKAGES ${ARG_PACKAGE})
        else()
            set_property(GLOBAL APPEND PROPERTY VMPERF_MISSING_ARCHIVES ${name})
        endif()
    endif()
    add_library(system::${name} INTERFACE IMPORTED GLOBAL)
    target_include_directories(system::${name} INTERFACE ${${name}_INCLUDE_DIR})
    target_link_libraries(system::${name} INTERFACE ${file})
endfunction()

# vmperf_archive_needs(NAME dependency...)
# The archive of system::NAME calls into these. CMake then puts them after it, in whatever order a program names them.
function(vmperf_archive_needs name)
    if(TARGET archive::${name})
        target_link_libraries(archive::${name} INTERFACE ${ARGN})
    endif()
endfunction()

# Links a program statically where that is possible, and says so where it is not.
function(vmperf_link_statically program)
    get_property(missing GLOBAL PROPERTY VMPERF_MISSING_ARCHIVES)
    if(VMPERF_SANITIZE OR VMPERF_FUZZ)
        return()
    elseif(missing)
        message(WARNING "${program} is linked dynamically: there is no static library of ${missing}")
        return()
    endif()
    set_target_properties(${program} PROPERTIES VMPERF_STATIC ON)
    target_link_options(${program} PRIVATE -static)
    # libuv refers to these in code that is never called here, and glibc warns of them in a static link.
    foreach(function getpwuid_r getgrgid_r)
        target_link_options(${program} PRIVATE -Wl,--wrap=${function},--defsym=__wrap_${function}=abort)
    endforeach()
endfunction()

# vmperf_install_notices(DESTINATION INSTALL-OPTION...)
# A static program contains its libraries. This installs Debian's notice for each archive imported so far.
function(vmperf_install_notices destination)
    get_property(packages GLOBAL PROPERTY VMPERF_ARCHIVE_PACKAGES)
    list(APPEND packages libc6-dev)
    list(REMOVE_DUPLICATES packages)
    foreach(package ${packages})
        string(REGEX REPLACE "-dev$" "" library ${package})
        install(FILES /usr/share/doc/${package}/copyright OPTIONAL
                DESTINATION ${destination} RENAME ${library}.copyright ${ARGN})
    endforeach()
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/elf_libraries.cmake)

find_package(Threads REQUIRED)
vmperf_import(uv HEADER uv.h LIBRARY uv ARCHIVE libuv_a.a libuv.a PACKAGE libuv1-dev)
target_link_libraries(system::uv INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
vmperf_import(protobuf-c HEADER protobuf-c/protobuf-c.h LIBRARY protobuf-c ARCHIVE libprotobuf-c.a
              PACKAGE libprotobuf-c-dev)
vmperf_import(pfm HEADER perfmon/pfmlib.h LIBRARY pfm ARCHIVE libpfm.a PACKAGE libpfm4-dev)
vmperf_import(jansson HEADER jansson.h LIBRARY jansson ARCHIVE libjansson.a PACKAGE libjansson-dev)
