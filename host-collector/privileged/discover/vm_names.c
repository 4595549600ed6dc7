#include "privileged/discover/vm_names.h"

#include <inttypes.h>

#include "base/map.h"
#include "base/text.h"

static uint64_t key_of_id(const char *id)
{
    return map_hash(MAP_HASH_START, id, strlen(id));
}

/* Two ids with one hash only cost the younger VM a suffix. */
static bool is_taken(const struct map *ids, const char *id)
{
    return map_get(ids, key_of_id(id));
}

/* A clone has its original's UUID, but rarely its arguments; and those outlast a restart, as a pid does not.
 */
static void give_id(struct map *ids, struct found_vm *vm)
{
    struct vm_identity *identity = &vm->process.identity;
    char hash[17], base[sizeof vm->arguments.own_id], id[VM_ID_SIZE];
    TEXT_FORMAT(hash, "%016" PRIx64, vm->arguments.hash);
    const char *given = identity->uuid[0] ? identity->uuid : vm->process.own_id;
    TEXT_COPY(base, given[0] ? given : hash);

    TEXT_COPY(id, base);
    if (given[0] && is_taken(ids, id))
        TEXT_FORMAT(id, "%s-%.8s", base, hash);
    if (is_taken(ids, id))
        TEXT_FORMAT(id, "%s-%" PRIu32, base, identity->pid);
    for (unsigned attempt = 2; is_taken(ids, id); attempt++)
        TEXT_FORMAT(id, "%s-%" PRIu32 "-%u", base, identity->pid, attempt);
    TEXT_COPY(identity->id, id);
    map_put(ids, key_of_id(id), vm);
}

static int compare_ages(const void *left, const void *right)
{
    const struct vm_process *a = &(*(struct found_vm *const *)left)->process;
    const struct vm_process *b = &(*(struct found_vm *const *)right)->process;
    if (a->start_ticks != b->start_ticks)
        return a->start_ticks < b->start_ticks ? -1 : 1;
    return (a->identity.pid > b->identity.pid) - (a->identity.pid < b->identity.pid);
}

/* The oldest goes first, so that every run gives the same ids, and a newcomer cannot take another's. */
static void give_ids(const found_vm_vec *vms)
{
    struct map ids = {0};
    found_vm_vec unnamed = {0};
    VEC_EACH(vm, vms) {
        if ((*vm)->process.identity.id[0])
            map_put(&ids, key_of_id((*vm)->process.identity.id), *vm);
        else
            VEC_PUSH(&unnamed, *vm);
    }
    VEC_SORT(&unnamed, compare_ages);
    VEC_EACH(vm, &unnamed)
        give_id(&ids, *vm);
    VEC_FREE(&unnamed);
    map_deinit(&ids);
}

uint32_t found_vm_claimed_cid(const struct found_vm *vm)
{
    if (vm->vhost_vsock_fd < 0)
        return 0;
    if (vm->libvirt_cid)
        return vm->libvirt_cid;
    return vm->arguments.vsock == VM_VSOCK_VHOST ? vm->arguments.cid : 0;
}

static enum vm_vsock judge_vsock(const struct found_vm *vm)
{
    enum vm_vsock said = vm->arguments.vsock;
    if (!vm->proven)
        return said;
    if (found_vm_claimed_cid(vm))
        return VM_VSOCK_VHOST;
    if (said == VM_VSOCK_NONE && vm->vhost_vsock_fd >= 0)
        return VM_VSOCK_HIDDEN;
    return said == VM_VSOCK_VHOST ? VM_VSOCK_NONE : said;
}

/* libvirt's word outweighs a VMM's own. `claims` has the best claim on each CID of each namespace so far. */
static void weigh_claim(struct map *claims, struct found_vm *vm)
{
    uint64_t key = vm->vsock_namespace << 32 | vm->process.cid;
    struct found_vm *rival = map_get(claims, key);
    if (rival && (rival->libvirt_cid || !vm->libvirt_cid))
        vm->process.vsock = VM_VSOCK_CONTESTED;
    if (rival && (vm->libvirt_cid || !rival->libvirt_cid))
        rival->process.vsock = VM_VSOCK_CONTESTED;
    if (!rival || vm->libvirt_cid)
        map_put(claims, key, vm);
}

void vm_names_settle(const found_vm_vec *vms)
{
    give_ids(vms);
    struct map claims = {0};
    VEC_EACH(each, vms) {
        struct found_vm *vm = *each;
        uint32_t claimed = found_vm_claimed_cid(vm);
        vm->process.vsock = judge_vsock(vm);
        vm->process.cid = claimed || vm->process.vsock == VM_VSOCK_NONE ? claimed : vm->arguments.cid;
        if (claimed)
            weigh_claim(&claims, vm);
    }
    map_deinit(&claims);
}
