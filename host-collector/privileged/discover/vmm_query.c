#include "privileged/discover/vmm_query.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/text.h"
#include "privileged/discover/vmm_root.h"
#include "privileged/discover/vmm_user.h"

/* Most answer within this time, so that few parsers run at once. */
#define START_PAUSE_NS (10 * NS_PER_MS)

static int ask_vmm(struct job_work *work, struct error *error)
{
    int fd = vmm_root_connect(work->pid, work->parsed.arguments.control_path, error);
    if (fd < 0)
        return -1;
    fcntl(fd, F_SETFL, 0);
    return parser_run(PARSE_ANSWER, fd, &work->parsed, error);
}

/* A user's own libvirt keeps its monitor to itself. Its status file is believed no more than a command line.
 */
static int read_session_status(struct job_work *work, struct error *error)
{
    struct vmm_user user;
    vmm_user_read(work->pid, &user);
    char path[VMM_PATH_SIZE];
    TEXT_FORMAT(path, "/run/user/%u/libvirt/qemu/run/%s.xml", user.real, work->parsed.arguments.name);
    vmm_user_deinit(&user);
    int fd = vmm_root_open(work->pid, path, "", error);
    if (fd < 0 || parser_run(PARSE_DOMAIN, fd, &work->parsed, error) < 0)
        return -1;
    const struct libvirt_domain *domain = &work->parsed.domain;
    return domain->pid == (uint32_t)work->pid &&
                   vmm_arguments_set_vhost_cid(&work->parsed.arguments, domain->cid)
               ? 0
               : error_set(error, "the status file has no CID of that VM");
}

static void start(struct found_vm *vm)
{
    vm->query.is_outdated = false;
    vm->query.job =
        job_start(vm->arguments.manager == VM_MANAGER_OTHER_LIBVIRT ? read_session_status : ask_vmm,
                  (pid_t)vm->process.identity.pid, &(struct parsed){.arguments = vm->arguments});
    job_wait(vm->query.job, START_PAUSE_NS);
}

/* Returns whether it was answered. */
static bool finish(struct found_vm *vm, const struct job_work *work)
{
    struct vmm_query *query = &vm->query;
    bool is_answered = work->result == 0 && !query->is_outdated;
    if (is_answered) {
        vm->arguments.vsock = work->parsed.arguments.vsock;
        vm->arguments.cid = work->parsed.arguments.cid;
        TEXT_COPY(vm->arguments.socket_path, work->parsed.arguments.socket_path);
        query->is_wanted = false;
        backoff_reset(&query->retry);
    } else if (!query->is_outdated) {
        backoff_note_failure(&query->retry);
    }
    job_release(&query->job);
    return is_answered;
}

bool vmm_queries_run(const found_vm_vec *vms, int wait_ms)
{
    found_vm_vec first_asked = {0};
    VEC_EACH(vm, vms) {
        struct vmm_query *query = &(*vm)->query;
        if (!query->is_wanted || query->job || backoff_is_waiting(&query->retry))
            continue;
        start(*vm);
        if (!backoff_is_pending(&query->retry))
            VEC_PUSH(&first_asked, *vm);
    }
    uint64_t until_ns = clock_monotonic_ns() + (uint64_t)wait_ms * NS_PER_MS;
    VEC_EACH(vm, &first_asked)
        job_wait((*vm)->query.job, quantity_rise(clock_monotonic_ns(), until_ns));
    VEC_FREE(&first_asked);

    bool changed = false;
    VEC_EACH(vm, vms) {
        const struct job_work *work = (*vm)->query.job ? job_wait((*vm)->query.job, 0) : NULL;
        changed |= work && finish(*vm, work);
    }
    return changed;
}
