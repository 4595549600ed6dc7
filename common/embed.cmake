# Compiling files into a library. The build runs this same file as a script to write the C source.

if(CMAKE_SCRIPT_MODE_FILE)
    if(INPUT)
        file(READ ${INPUT} hex HEX)
        string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${hex}")
    endif()
    file(WRITE ${OUTPUT} "#include <stddef.h>
_Alignas(8) const char ${SYMBOL}[] = {${bytes}0};
const size_t ${SYMBOL}_size = sizeof ${SYMBOL} - 1;
")
    return()
endif()

# vmperf_embed(SYMBOL FILE)
# Adds FILE to the current folder's library as the terminated string `const char SYMBOL[]`, with its length in
# `const size_t SYMBOL_size`. Their user declares them extern. An empty FILE gives an empty string.
function(vmperf_embed symbol file)
    set(input)
    if(file)
        get_filename_component(input ${file} ABSOLUTE)
    endif()
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
    add_custom_command(
        OUTPUT ${output}
        COMMAND ${CMAKE_COMMAND} -DINPUT=${input} -DOUTPUT=${output} -DSYMBOL=${symbol}
                -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
        DEPENDS ${input} ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
    target_sources(${library} PRIVATE ${output})
endfunction()

find_program(VMPERF_CLANG NAMES clang DOC "The compiler of the BPF programs")

# vmperf_embed_bpf(SYMBOL SOURCE WITHOUT-CLANG)
# Compiles a BPF program and embeds its object file. Without clang it embeds nothing, and WITHOUT-CLANG says what
# that costs the user.
function(vmperf_embed_bpf symbol source without_clang)
    if(NOT VMPERF_CLANG)
        message(WARNING "clang is missing, so ${without_clang}. Install clang, or set VMPERF_CLANG to its path.")
        vmperf_embed(${symbol} "")
        return()
    endif()
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
    string(REGEX MATCH "^[^/]+" top ${folder})
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.o)
    set(flags ${bpf_INCLUDE_DIR} ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
    list(TRANSFORM flags PREPEND -idirafter)
    if(VMPERF_WERROR)
        list(APPEND flags -Werror)
    endif()
    add_custom_command(
        OUTPUT ${object}
        COMMAND ${VMPERF_CLANG} -target bpfel -mcpu=v2 -O2 -g -Wall -Wextra -fno-stack-protector
                -ffile-prefix-map=${PROJECT_SOURCE_DIR}/= -fdebug-compilation-dir=.
                -I${PROJECT_SOURCE_DIR}/${top} -I${PROJECT_SOURCE_DIR}/common ${flags}
                -MD -MF ${object}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object}
        DEPENDS ${source}
        DEPFILE ${object}.d)
    vmperf_embed(${symbol} ${object})
endfunction()
