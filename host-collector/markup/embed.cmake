# vmperf_embed(LIBRARY SYMBOL FILE)
# Compiles FILE into LIBRARY as the terminated string `const char SYMBOL[]`, which its user declares extern.
# The build runs this same file as a script to write the source.

if(CMAKE_SCRIPT_MODE_FILE)
    file(READ ${INPUT} hex HEX)
    string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${hex}")
    file(WRITE ${OUTPUT} "const char ${SYMBOL}[] = {${bytes}0};\n")
    return()
endif()

function(vmperf_embed library symbol file)
    get_filename_component(input ${file} ABSOLUTE)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
    add_custom_command(
        OUTPUT ${output}
        COMMAND ${CMAKE_COMMAND} -DINPUT=${input} -DOUTPUT=${output} -DSYMBOL=${symbol}
                -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
        DEPENDS ${input} ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
    target_sources(${library} PRIVATE ${output})
endfunction()
