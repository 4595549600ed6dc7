vmperf_library(agent_check SOURCES command.c service.c LINKS base diagnose wire server system::uv)
