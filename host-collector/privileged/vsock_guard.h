/*
 * Whether a vsock socket may be made. This host may itself be a guest, and then the kernel sends a dial that
 * no VM here takes to the hypervisor above it, which is someone else's.
 */
#pragma once

#include "base/error.h"

struct vsock_facts {
    uint32_t cid;
    bool vhost_in_use; /* a live process here holds both a KVM VM and /dev/vhost-vsock */
    bool cid_claimed;  /* and such a process claims `cid` */
    bool falls_back;   /* net.vsock.g2h_fallback may be on, and there may be a hypervisor above */
};

/* Fails, saying why, if `cid` must not be dialled. No I/O. */
int vsock_guard_check(const struct vsock_facts *facts, struct error *error);
