/* Talks to libvirt about one domain, through vmperf-libvirt. Each call is bounded in time and
 * in size. */
#pragma once

#include "libvirt/domain_xml.h"
#include "libvirt/requests.h"
#include "privsep/vm_process.h"

struct libvirt {
    pid_t helper; /* 0 if it has not started, for the reason in `start_failure` */
    int channel;
    struct error start_failure;
    bool owes_reply; /* to a request that was not waited for to its end */
    struct vm_process vm;
    uint64_t timeout_ns; /* for one answer of libvirt or of the guest */

    /* The VM, as words that are safe to paste into a shell: for vmperf, and for virsh. */
    char vm_word[VM_NAME_SIZE], domain_word[VM_NAME_SIZE];
    /* What the user can do about the last failure, or empty. It may have several lines. */
    char fix[2048];
};

/* Starts the helper, while this process has its privileges. A failure shows at the first request. */
void libvirt_start(struct libvirt *libvirt);
void libvirt_stop(struct libvirt *libvirt);

void libvirt_set_fix(struct libvirt *libvirt, const char *format, ...) PRINTF_LIKE(2);

/*
 * `command` is for LIBVIRT_GUEST_COMMAND, and otherwise NULL. `output` is empty or NULL, and gets the reply.
 * The error's code is one of libvirt/requests.h, or ETIMEDOUT if libvirt itself has not answered.
 */
int libvirt_ask(struct libvirt *libvirt, enum libvirt_action action, const char *command, byte_vec *output,
                struct error *error);

int libvirt_read_live(struct libvirt *libvirt, struct libvirt_domain *domain, struct error *error);
/* A transient domain has no definition. Then `*is_defined` is false, and `domain` is empty. */
int libvirt_read_definition(struct libvirt *libvirt, struct libvirt_domain *domain, bool *is_defined,
                            struct error *error);

/* Waits a little longer at each call, for something that began at `started_ns`. Fails when the timeout has
 * passed. */
int libvirt_wait(const struct libvirt *libvirt, uint64_t started_ns, const char *awaited,
                 struct error *error);
