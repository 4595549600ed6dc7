vmperf_import_elf()
vmperf_import(md HEADER sha2.h LIBRARY md ARCHIVE libmd.a PACKAGE libmd-dev)
vmperf_library(LINKS base io collect/agents libvirt privsep system::elf system::jansson system::md system::z)
target_link_libraries(${library} PUBLIC resolv) # for base64
vmperf_embed(attach_guest_script guest.sh)
vmperf_embed(attach_agent_unit ${PROJECT_SOURCE_DIR}/guest-agent/package/vmperf-agent.service)
