# What is installed beside vmperf, and the target `packages`: two Debian packages, and for other distributions two RPM
# packages and an archive, which hold static programs.
set(here ${CMAKE_CURRENT_LIST_DIR})
set(completion ${PROJECT_SOURCE_DIR}/common/completion/completion.bash)

# install_beside_collector(INSTALL-OPTION...)
function(install_beside_collector)
    install(FILES ${here}/vmperf.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 ${ARGN})
    install(FILES ${here}/vmperf.service DESTINATION lib/systemd/system ${ARGN})
    install(FILES ${completion} RENAME vmperf DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions ${ARGN})
    install(FILES ${here}/vmperf.ini ${here}/alerts.yml ${here}/dashboard.json
            DESTINATION ${CMAKE_INSTALL_DATADIR}/vmperf ${ARGN})
    install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${CMAKE_INSTALL_DOCDIR} ${ARGN})
    if(TARGET vmperf-libvirt)
        install(TARGETS vmperf-libvirt DESTINATION libexec/vmperf ${ARGN})
    endif()
endfunction()

# install_agent_for_guests(INSTALL-OPTION...)
# The copy that `vmperf attach` puts into guests, since a host need not have the agent's own package.
function(install_agent_for_guests)
    install(TARGETS vmperf-agent DESTINATION libexec/vmperf ${ARGN})
    vmperf_install_notices(${CMAKE_INSTALL_DOCDIR}/libraries ${ARGN})
endfunction()

install_beside_collector(COMPONENT collector)
install_agent_for_guests(COMPONENT collector)
# Only in the packages: they keep an administrator's changes, and `cmake --install` would overwrite them.
install(FILES ${here}/vmperf.ini DESTINATION /etc/vmperf COMPONENT settings EXCLUDE_FROM_ALL)

if(VMPERF_SANITIZE OR VMPERF_FUZZ)
    return()
endif()

# The linker warns of getaddrinfo and getpwnam_r, whose callers keep them from loading any module.
add_executable(vmperf-static EXCLUDE_FROM_ALL main.c)
target_link_libraries(vmperf-static PRIVATE cmd cmd.serve)
target_link_options(vmperf-static PRIVATE -static)
set_target_properties(vmperf-static PROPERTIES
    VMPERF_STATIC ON OUTPUT_NAME vmperf RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/static)

set(agent_files ${PROJECT_SOURCE_DIR}/guest-agent/package)
set(in_archive COMPONENT archive EXCLUDE_FROM_ALL)
install(TARGETS vmperf-static vmperf-agent DESTINATION bin ${in_archive})
install(FILES ${agent_files}/vmperf-agent.1 DESTINATION share/man/man1 ${in_archive})
install(FILES ${agent_files}/vmperf-agent.service DESTINATION lib/systemd/system ${in_archive})
install(FILES ${completion} RENAME vmperf-agent DESTINATION share/bash-completion/completions ${in_archive})
install_beside_collector(${in_archive})
vmperf_install_notices(share/doc/vmperf/libraries ${in_archive})

set(in_rpm COMPONENT portable EXCLUDE_FROM_ALL)
install(TARGETS vmperf-static DESTINATION bin ${in_rpm})
install_beside_collector(${in_rpm})
install_agent_for_guests(${in_rpm})

foreach(unit vmperf vmperf-agent)
    foreach(script post preun postun)
        configure_file(${here}/rpm/${script}.sh ${CMAKE_BINARY_DIR}/rpm/${unit}.${script} @ONLY)
    endforeach()
endforeach()
set(CPACK_VMPERF_RPM_SCRIPTS ${CMAKE_BINARY_DIR}/rpm)

set(VMPERF_PACKAGE_MAINTAINER "vmperf" CACHE STRING "The Maintainer field of the Debian packages")
set(architecture ${CMAKE_SYSTEM_PROCESSOR})
string(REPLACE x86_64 amd64 architecture ${architecture})
string(REPLACE aarch64 arm64 architecture ${architecture})

set(CPACK_GENERATOR DEB RPM TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_DIRECTORY ${CMAKE_BINARY_DIR}/packages)
set(CPACK_PACKAGE_FILE_NAME vmperf-${PROJECT_VERSION}-linux-${architecture})
set(CPACK_PACKAGE_CONTACT ${VMPERF_PACKAGE_MAINTAINER})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "performance counters of KVM guests, from both sides")
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${architecture})
set(CPACK_RPM_PACKAGE_ARCHITECTURE ${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PROJECT_CONFIG_FILE ${here}/generators.cmake)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)

add_custom_target(packages COMMAND ${CMAKE_CPACK_COMMAND} WORKING_DIRECTORY ${CMAKE_BINARY_DIR} USES_TERMINAL)
add_dependencies(packages vmperf vmperf-agent vmperf-static)
