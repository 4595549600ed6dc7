# CPack reads this once for each generator.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

if(CPACK_GENERATOR STREQUAL "TGZ")
    set(CPACK_COMPONENTS_ALL archive)
    set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
    set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
    set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY ON)
    return()
endif()

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL agent collector settings)
set(CPACK_COMPONENT_COLLECTOR_GROUP host)
set(CPACK_COMPONENT_SETTINGS_GROUP host)

set(debian ${CMAKE_CURRENT_LIST_DIR}/debian)
set(scripts ${debian}/postinst ${debian}/prerm ${debian}/postrm)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_HOST_PACKAGE_NAME vmperf)
set(CPACK_DEBIAN_HOST_DESCRIPTION
    "For the KVM host: finds its VMs, measures their steal and their exits, and\n"
    "merges that with what vmperf-agent counts inside them. Its service gives\n"
    "the same to Prometheus.")
string(JOIN "" CPACK_DEBIAN_HOST_DESCRIPTION ${CPACK_DEBIAN_HOST_DESCRIPTION})
set(CPACK_DEBIAN_HOST_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_HOST_PACKAGE_DEPENDS "init-system-helpers, procps")
set(CPACK_DEBIAN_HOST_PACKAGE_SUGGESTS vmperf-agent)
set(CPACK_DEBIAN_HOST_PACKAGE_CONTROL_EXTRA ${scripts} ${debian}/conffiles)

set(CPACK_DEBIAN_AGENT_PACKAGE_NAME vmperf-agent)
set(CPACK_DEBIAN_AGENT_DESCRIPTION
    "For the guest: counts the processes that vmperf on the host names, and says\nwhether the vPMU works.")
set(CPACK_DEBIAN_AGENT_PACKAGE_DEPENDS init-system-helpers)
set(CPACK_DEBIAN_AGENT_PACKAGE_CONTROL_EXTRA ${scripts})
