vmperf_library(base
    SOURCES clock.c command.c error.c file.c log.c map.c memory.c options.c parse.c proc.c text.c vec.c
    LINKS m)
set_source_files_properties(command.c PROPERTIES COMPILE_DEFINITIONS VMPERF_VERSION="${PROJECT_VERSION}")
