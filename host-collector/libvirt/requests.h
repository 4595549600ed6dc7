/*
 * What `attach` and `detach` can ask of vmperf-libvirt, the program that calls libvirt's API for them as
 * root. It takes its requests on stdin, as messages of privsep/channel.h. All of them are about one domain,
 * which the first fixes before anything has been read from a guest.
 */
#pragma once

#include <stdint.h>

#define LIBVIRT_HELPER "vmperf-libvirt"

/* Each comment gives the text of the reply. */
enum libvirt_action {
    LIBVIRT_DUMP_LIVE,       /* the XML */
    LIBVIRT_DUMP_DEFINITION, /* the XML, or nothing for a transient domain */
    LIBVIRT_ADD_VSOCK_LIVE,
    LIBVIRT_ADD_VSOCK_TO_DEFINITION,
    LIBVIRT_REMOVE_VSOCK_LIVE,
    LIBVIRT_REMOVE_VSOCK_FROM_DEFINITION,
    LIBVIRT_GUEST_COMMAND, /* qemu-guest-agent's answer to the JSON that follows the request */
};

enum {
    GUEST_COMMAND_MAX = 1 << 20,
    GUEST_ANSWER_MAX = 256 << 10,
};

/*
 * A failure has libvirt's message, which can be in any language. So these codes say what it means:
 * ENOENT, libvirt is not installed; ESRCH, the domain is not running; ETIME, the guest has not answered;
 * ENOTSUP, the host lacks something that the device needs.
 */
struct libvirt_request {
    uint32_t action;
    uint32_t timeout_seconds;
    uint32_t pid; /* the VMM's */
    char uuid[40];
};
