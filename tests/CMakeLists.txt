option(VMPERF_UNIT_TESTS "With VMPERF_TESTS, build the unit tests too (needs cmocka)" ON)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# What users get, and with it everything else that the command-line tests and the lab run.
add_custom_target(product)
foreach(program vmperf vmperf-agent)
    if(TARGET ${program})
        add_dependencies(product ${program})
    endif()
endforeach()
add_custom_target(programs)
add_dependencies(programs product)

# Static and uninstrumented, so that it runs in any lab machine and its counts are its own.
function(vmperf_test_program name source)
    add_executable(${name} ${source})
    set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${name} PRIVATE -O2 -g -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer)
    target_link_libraries(${name} PRIVATE -static Threads::Threads m)
    add_dependencies(programs ${name})
endfunction()

vmperf_test_program(lab-runner lab/runner.c)
add_executable(no-vsock support/no-vsock.c)

vmperf_import_dw()
vmperf_import_bpf()
vmperf_test_program(static-libraries support/static-libraries.c)
set_target_properties(static-libraries PROPERTIES VMPERF_STATIC ON)
target_link_libraries(static-libraries PRIVATE system::bpf system::dw)

file(GLOB workloads CONFIGURE_DEPENDS workloads/*.c)
foreach(source ${workloads})
    get_filename_component(name ${source} NAME_WE)
    vmperf_test_program(workload-${name} ${source})
    set_target_properties(workload-${name} PROPERTIES
        OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/workloads)
endforeach()
foreach(name callers detours sleeps)
    target_compile_options(workload-${name} PRIVATE -fomit-frame-pointer -momit-leaf-frame-pointer)
endforeach()

# With every internal library, and so built and instrumented as the product is.
function(vmperf_linked_program name source)
    get_property(libraries GLOBAL PROPERTY VMPERF_LIBRARIES)
    add_executable(${name} ${source})
    target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_compile_definitions(${name} PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
    target_link_libraries(${name} PRIVATE ${libraries} m)
endfunction()

add_custom_target(tools)
file(GLOB tools CONFIGURE_DEPENDS tools/*.c)
foreach(source ${tools})
    get_filename_component(name ${source} NAME_WE)
    vmperf_linked_program(${name} ${source})
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/tools)
    add_dependencies(tools ${name})
endforeach()

if(NOT VMPERF_UNIT_TESTS)
    return()
endif()

vmperf_import(cmocka HEADER cmocka.h LIBRARY cmocka PACKAGE libcmocka-dev)
add_custom_target(unit-tests)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
    get_filename_component(name ${source} NAME_WE)
    vmperf_linked_program(${name} ${source})
    target_link_libraries(${name} PRIVATE system::cmocka)
    add_dependencies(${name} no-vsock)
    add_dependencies(unit-tests ${name})
    add_test(NAME ${name} COMMAND no-vsock $<TARGET_FILE:${name}>)
    set_tests_properties(${name} PROPERTIES TIMEOUT 120)
endforeach()
