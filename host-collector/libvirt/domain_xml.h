/* What vmperf needs from a libvirt domain's XML. The parser takes any bytes, and does no I/O. */
#pragma once

#include "base/error.h"
#include "model/disks.h"
#include "model/vm.h"
#include "model/vm_config.h"

/* The alias of a vsock device that `vmperf attach` has added. libvirt keeps an alias that starts with "ua-".
 */
#define DOMAIN_OWN_VSOCK_ALIAS "ua-vmperf"

enum {
    DOMAIN_XML_MAX = 4 << 20,
};

/* Text has been through text_clean. What the XML does not give is empty or 0. */
struct libvirt_domain {
    /* Only a status file, which wraps the domain in <domstatus>, has these two. */
    uint32_t pid;
    enum vm_state state;

    char name[VM_NAME_SIZE];
    char uuid[40];
    char openstack_name[VM_NAME_SIZE];
    char apparmor_profile[96];
    struct disk_limits disk_limits;
    struct vm_config config;

    bool
        has_free_pci_slot; /* for a device that is plugged in; also true if the XML lists no PCI controller */
    bool has_vsock;
    bool vsock_is_own; /* it has DOMAIN_OWN_VSOCK_ALIAS */
    uint32_t cid;      /* never below 3 */

    bool has_guest_agent_channel;
    bool guest_agent_is_disconnected;
};

/* Takes the output of `virsh dumpxml`, or one of the daemon's status files. */
int libvirt_domain_parse(const void *bytes, size_t size, struct libvirt_domain *domain, struct error *error);
