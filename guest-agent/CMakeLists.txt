vmperf_add_folders(${CMAKE_CURRENT_SOURCE_DIR})

add_executable(vmperf-agent main.c serve.c)
target_link_libraries(vmperf-agent PRIVATE check count profile server symbols timeline)
vmperf_link_statically(vmperf-agent)
install(TARGETS vmperf-agent COMPONENT agent)
vmperf_install_notices(${CMAKE_INSTALL_DATADIR}/doc/vmperf-agent/libraries COMPONENT agent)
