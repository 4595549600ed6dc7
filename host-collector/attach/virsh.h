/* Talks to libvirt about one domain, through the virsh that the broker runs. Each call is bounded in time and
 * in size. */
#pragma once

#include "libvirt/domain_xml.h"
#include "privsep/broker.h"

struct virsh {
    struct broker *broker;
    struct vm_process vm;
    uint64_t timeout_ns; /* for one answer of libvirt or of the guest */

    /* The VM, as words that are safe to paste into a shell: for vmperf, and for virsh. */
    char vm_word[VM_NAME_SIZE], domain_word[VM_NAME_SIZE];
    /* What the user can do about the last failure, or empty. It may have several lines. */
    char fix[2048];
};

void virsh_set_fix(struct virsh *virsh, const char *format, ...) PRINTF_LIKE(2);

/*
 * Replaces `output`, which may be NULL, with what virsh has printed, terminated just past `count`. That is
 * also there when virsh has failed. The error is then libvirt's message, cleaned; its code is ETIMEDOUT if
 * virsh had to be killed.
 */
int virsh_run(struct virsh *virsh, enum virsh_action action, byte_vec *output, struct error *error);

int virsh_read_live(struct virsh *virsh, struct libvirt_domain *domain, struct error *error);
/* A transient domain has no definition. Then `*is_defined` is false, and `domain` is empty. */
int virsh_read_definition(struct virsh *virsh, struct libvirt_domain *domain, bool *is_defined,
                          struct error *error);

/* Waits a little longer at each call, for something that began at `started_ns`. Fails when the timeout has
 * passed. */
int virsh_wait(const struct virsh *virsh, uint64_t started_ns, const char *awaited, struct error *error);
