cmake_minimum_required(VERSION 3.20)
project(vmperf VERSION 0.2.0 LANGUAGES C)

option(VMPERF_WERROR "Treat warnings as errors" OFF)
option(VMPERF_SANITIZE "Build with AddressSanitizer and UBSan; the agent is then linked dynamically" OFF)
option(VMPERF_TESTS "Build the tests" OFF)
option(VMPERF_FUZZ "Build the libFuzzer targets (needs clang)" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

include(GNUInstallDirs)
include(common/libraries.cmake)
include(common/embed.cmake)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -fstack-protector-strong -ffunction-sections -fdata-sections
                    -ffile-prefix-map=${CMAKE_SOURCE_DIR}/=)
add_link_options(-Wl,--gc-sections -Wl,-z,relro,-z,now)
if(VMPERF_WERROR)
    add_compile_options(-Werror)
endif()

# Linked by every library, so that test workloads, which link none, stay uninstrumented.
add_library(instrumentation INTERFACE)
if(VMPERF_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    # Neither sanitizer finds an uninitialised local. With the pattern, reading one goes wrong in every run.
    target_compile_options(instrumentation INTERFACE ${sanitizers} -ftrivial-auto-var-init=pattern
                                                     -fno-omit-frame-pointer -UNDEBUG)
    target_link_options(instrumentation INTERFACE ${sanitizers})
endif()
if(VMPERF_FUZZ)
    target_compile_options(instrumentation INTERFACE -fsanitize=fuzzer-no-link)
    target_link_options(instrumentation INTERFACE -fsanitize=fuzzer-no-link)
endif()

add_subdirectory(proto)
vmperf_add_folders(common)
add_subdirectory(guest-agent)
add_subdirectory(host-collector)

if(VMPERF_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
if(VMPERF_FUZZ)
    add_subdirectory(tests/fuzz)
endif()
