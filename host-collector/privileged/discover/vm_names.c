#include "privileged/discover/vm_names.h"

#include <inttypes.h>

#include "base/text.h"

static bool is_taken(const found_vm_vec *vms, const char *id)
{
    VEC_EACH(other, vms) {
        if (text_equal((*other)->process.identity.id, id))
            return true;
    }
    return false;
}

/* A clone has its original's UUID, but rarely its arguments; and those outlast a restart, as a pid does not.
 */
static void give_id(const found_vm_vec *vms, struct found_vm *vm)
{
    struct vm_identity *identity = &vm->process.identity;
    char hash[17], base[64], id[VM_ID_SIZE];
    TEXT_FORMAT(hash, "%016" PRIx64, vm->arguments.hash);
    const char *given = identity->uuid[0] ? identity->uuid : vm->process.own_id;
    TEXT_COPY(base, given[0] ? given : hash);

    TEXT_COPY(id, base);
    if (given[0] && is_taken(vms, id))
        TEXT_FORMAT(id, "%s-%.8s", base, hash);
    if (is_taken(vms, id))
        TEXT_FORMAT(id, "%s-%" PRIu32, base, identity->pid);
    for (unsigned attempt = 2; is_taken(vms, id); attempt++)
        TEXT_FORMAT(id, "%s-%" PRIu32 "-%u", base, identity->pid, attempt);
    TEXT_COPY(identity->id, id);
}

/* The oldest goes first, so that every run gives the same ids, and a newcomer cannot take another's. */
static struct found_vm *oldest_without_id(const found_vm_vec *vms)
{
    struct found_vm *oldest = NULL;
    VEC_EACH(each, vms) {
        struct found_vm *vm = *each;
        if (!vm->process.identity.id[0] && (!oldest || vm->process.start_ticks < oldest->process.start_ticks))
            oldest = vm;
    }
    return oldest;
}

static bool claims_cid(const struct found_vm *vm)
{
    return vm->arguments.vsock == VM_VSOCK_VHOST && vm->vhost_vsock_fd >= 0;
}

static enum vm_vsock judge_vsock(const found_vm_vec *vms, const struct found_vm *vm)
{
    enum vm_vsock said = vm->arguments.vsock;
    if (!vm->proven)
        return said;
    if (said == VM_VSOCK_NONE && vm->vhost_vsock_fd >= 0)
        return VM_VSOCK_HIDDEN; /* plugged in later, or from a configuration file */
    if (said != VM_VSOCK_VHOST)
        return said;
    if (!claims_cid(vm))
        return VM_VSOCK_NONE;
    VEC_EACH(other, vms) {
        if (*other != vm && claims_cid(*other) && (*other)->arguments.cid == vm->arguments.cid)
            return VM_VSOCK_CONTESTED;
    }
    return VM_VSOCK_VHOST;
}

void vm_names_settle(const found_vm_vec *vms)
{
    for (struct found_vm *vm; (vm = oldest_without_id(vms));)
        give_id(vms, vm);
    VEC_EACH(each, vms) {
        struct found_vm *vm = *each;
        vm->process.vsock = judge_vsock(vms, vm);
        vm->process.cid = vm->process.vsock == VM_VSOCK_NONE ? 0 : vm->arguments.cid;
    }
}
