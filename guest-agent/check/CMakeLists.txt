vmperf_library(agent_check SOURCES command.c service.c LINKS base diagnose wire server system::uv)
target_sources(model PRIVATE ${CMAKE_SOURCE_DIR}/common/model/facts.c)
