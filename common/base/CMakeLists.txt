vmperf_library(LINKS Threads::Threads m)
set_source_files_properties(command.c PROPERTIES COMPILE_DEFINITIONS VMPERF_VERSION="${PROJECT_VERSION}")
