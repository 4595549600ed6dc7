foreach(optional findings suspect)
    if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/../${optional}/CMakeLists.txt)
        list(APPEND judges ${optional})
    endif()
endforeach()
vmperf_library(merge
    SOURCES count.c derived.c exit_sums.c host_sums.c merge.c snapshot.c targets.c totals.c
    LINKS base model ${judges})
