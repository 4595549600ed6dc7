#include "privileged/vsock_guard.h"

#include "io/address.h"

int vsock_guard_check(const struct vsock_facts *facts, struct error *error)
{
    if (facts->cid < ADDRESS_FIRST_GUEST_CID || facts->cid == UINT32_MAX)
        return error_set(error, "CID %u is not dialled: it is no guest's", facts->cid);
    if (!facts->vhost_in_use)
        return error_set(error, "CID %u is not dialled: no VM that can be seen here has a vhost-vsock device",
                         facts->cid);
    if (facts->falls_back && !facts->cid_claimed)
        return error_set(error,
                         "CID %u is not dialled: no VM here claims it, and with net.vsock.g2h_fallback on "
                         "the kernel could pass the call to a hypervisor above this host; sysctl "
                         "net.vsock.g2h_fallback=0 allows it",
                         facts->cid);
    return 0;
}
