vmperf_add_folders(${CMAKE_CURRENT_SOURCE_DIR} libraries)

file(GLOB commands CONFIGURE_DEPENDS cmd/*.c)
add_executable(vmperf main.c ${commands})
target_link_libraries(vmperf PRIVATE ${libraries})
target_compile_definitions(vmperf PRIVATE VMPERF_WITH_SERVE)
install(TARGETS vmperf COMPONENT collector)
include(package/package.cmake)
