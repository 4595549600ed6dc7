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

string(CONCAT host_description
    "For the KVM host: finds its VMs, measures their steal and their exits, and\n"
    "merges that with what vmperf-agent counts inside them. Its service gives\n"
    "the same to Prometheus.")
set(agent_description
    "For the guest: counts the processes that vmperf on the host names, and says\nwhether the vPMU works.")

if(CPACK_GENERATOR STREQUAL "RPM")
    set(CPACK_RPM_COMPONENT_INSTALL ON)
    set(CPACK_COMPONENTS_ALL agent portable settings)
    set(CPACK_COMPONENT_PORTABLE_GROUP host)
    set(CPACK_COMPONENT_SETTINGS_GROUP host)
    set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
    set(CPACK_RPM_PACKAGE_AUTOREQPROV OFF)
    set(CPACK_RPM_PACKAGE_RELOCATABLE OFF)
    set(CPACK_PACKAGE_RELOCATABLE OFF)
    # Both packages have the same agent, so links to it by build id would conflict.
    set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none\n%define __brp_compress %{nil}")
    set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
        /usr/libexec /usr/lib/systemd /usr/lib/systemd/system /usr/share/man /usr/share/man/man1
        /usr/share/bash-completion /usr/share/bash-completion/completions)
    foreach(pair "HOST;vmperf;${host_description}" "AGENT;vmperf-agent;${agent_description}")
        list(POP_FRONT pair group unit)
        set(CPACK_RPM_${group}_PACKAGE_NAME ${unit})
        set(CPACK_RPM_${group}_PACKAGE_SUMMARY ${CPACK_PACKAGE_DESCRIPTION_SUMMARY})
        set(CPACK_RPM_${group}_PACKAGE_DESCRIPTION ${pair})
        set(CPACK_RPM_${group}_POST_INSTALL_SCRIPT_FILE ${CPACK_VMPERF_RPM_SCRIPTS}/${unit}.post)
        set(CPACK_RPM_${group}_PRE_UNINSTALL_SCRIPT_FILE ${CPACK_VMPERF_RPM_SCRIPTS}/${unit}.preun)
        set(CPACK_RPM_${group}_POST_UNINSTALL_SCRIPT_FILE ${CPACK_VMPERF_RPM_SCRIPTS}/${unit}.postun)
    endforeach()
    set(CPACK_RPM_HOST_USER_FILELIST "%config(noreplace) /etc/vmperf/vmperf.ini")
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
set(CPACK_DEBIAN_HOST_DESCRIPTION ${host_description})
set(CPACK_DEBIAN_HOST_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_HOST_PACKAGE_DEPENDS "init-system-helpers, procps")
set(CPACK_DEBIAN_HOST_PACKAGE_SUGGESTS "libvirt0, vmperf-agent")
set(CPACK_DEBIAN_HOST_PACKAGE_CONTROL_EXTRA ${scripts} ${debian}/conffiles)

set(CPACK_DEBIAN_AGENT_PACKAGE_NAME vmperf-agent)
set(CPACK_DEBIAN_AGENT_DESCRIPTION ${agent_description})
set(CPACK_DEBIAN_AGENT_PACKAGE_DEPENDS init-system-helpers)
set(CPACK_DEBIAN_AGENT_PACKAGE_CONTROL_EXTRA ${scripts})
