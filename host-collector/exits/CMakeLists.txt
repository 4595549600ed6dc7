vmperf_import(bpf HEADER bpf/libbpf.h LIBRARY bpf ARCHIVE libbpf.a PACKAGE libbpf-dev)
vmperf_library(exits
    SOURCES bpf_counter.c bpf_memory.c bpf_program.c bpf_service.c exit_format.c exit_stream.c exit_tally.c
            exits.c ring_counter.c trace_format.c trace_tap.c vcpu_map.c
    LINKS base io model perf broker discover host system::bpf system::uv)

# The program reads no structure of the kernel's, so one object serves every architecture and kernel.
find_program(VMPERF_CLANG NAMES clang DOC "The compiler of the BPF program")
set(object)
if(VMPERF_CLANG)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/exits.bpf.o)
    set(flags ${bpf_INCLUDE} ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
    list(TRANSFORM flags PREPEND -idirafter)
    if(VMPERF_WERROR)
        list(APPEND flags -Werror)
    endif()
    add_custom_command(
        OUTPUT ${object}
        COMMAND ${VMPERF_CLANG} -target bpfel -mcpu=v2 -O2 -g -Wall -Wextra -fno-stack-protector
                -fdebug-compilation-dir=. ${flags} -c exits.bpf.c -o ${object}
        WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
        DEPENDS exits.bpf.c bpf_layout.h)
else()
    message(WARNING "clang is missing, so vmperf will count exits from perf's ring only, which costs guests "
                    "more and can lose their reasons. Install clang, or set VMPERF_CLANG to its path.")
endif()

add_custom_command(
    OUTPUT exits_object.c
    COMMAND ${CMAKE_COMMAND} -DINPUT=${object} -DOUTPUT=exits_object.c -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
    DEPENDS ${object} embed.cmake)
target_sources(exits PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/exits_object.c)
