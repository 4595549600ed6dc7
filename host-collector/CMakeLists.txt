vmperf_add_folders(${CMAKE_CURRENT_SOURCE_DIR} libraries)

file(GLOB commands CONFIGURE_DEPENDS cmd/*.c)
add_executable(vmperf main.c ${commands})
target_link_libraries(vmperf PRIVATE ${libraries})
install(TARGETS vmperf COMPONENT collector)
