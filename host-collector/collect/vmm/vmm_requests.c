#include "collect/vmm/vmm_requests.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/scope.h"
#include "base/text.h"
#include "perf/counter.h"
#include "privileged/mediated.h"

enum request_kind {
    REQUEST_SURVEY,
    REQUEST_TASKS,
    REQUEST_SCHEDSTAT,
    REQUEST_COUNTER,
};

struct request {
    uint64_t start_ticks;
    uint32_t kind, pid, tid, event;
};

/* Starts the answer to a survey. The threads follow, then the cgroups. */
struct survey_head {
    uint32_t vcpus_complete, threads;
};

/* In the privileged process. */

static void add_cgroup(pid_t pid, pid_t tid, byte_vec *cgroups)
{
    char text[4096];
    ssize_t size = file_read(text, sizeof text, "/proc/%d/task/%d/cgroup", pid, tid);
    if (size > 0 && !(cgroups->count && memmem(cgroups->items, cgroups->count, text, (size_t)size + 1)))
        byte_vec_append(cgroups, text, (size_t)size + 1);
}

static void take_survey(struct host_service *service, const struct vm_process *vm, struct host_survey *survey)
{
    pid_t pid = (pid_t)vm->identity.pid;
    int_vec tids = {0};
    vcpu_thread_vec vcpus = {0};
    survey->vcpus_complete = vcpu_threads_find(vm, &vcpus);
    file_list_numbers(&tids, "/proc/%d/task", pid);
    vhost_workers_refresh(&service->workers);

    VEC_EACH(tid, &tids) {
        struct surveyed_thread thread = {*tid, THREAD_OTHER, VCPU_UNNUMBERED};
        VEC_EACH(vcpu, &vcpus) {
            if (vcpu->tid == *tid)
                thread = (struct surveyed_thread){*tid, THREAD_VCPU, vcpu->vcpu};
        }
        VEC_PUSH(&survey->threads, thread);
        if (thread.role == THREAD_VCPU || *tid == pid)
            add_cgroup(pid, *tid, &survey->cgroups);
        VEC_EACH(worker, &service->workers.workers) {
            if (worker->owner == *tid)
                VEC_PUSH(&survey->threads, ((struct surveyed_thread){worker->pid, THREAD_VHOST_WORKER, 0}));
        }
    }
    VEC_FREE(&vcpus);
    VEC_FREE(&tids);
}

static int answer_survey(struct host_service *service, const struct vm_process *vm, byte_vec *reply)
{
    struct host_survey survey = {0};
    take_survey(service, vm, &survey);
    struct survey_head head = {survey.vcpus_complete, (uint32_t)survey.threads.count};
    byte_vec_append(reply, &head, sizeof head);
    VEC_EACH(thread, &survey.threads)
        byte_vec_append(reply, thread, sizeof *thread);
    if (survey.cgroups.count)
        byte_vec_append(reply, survey.cgroups.items, survey.cgroups.count);
    host_survey_deinit(&survey);
    return 0;
}

static int answer_open(const char *path, int flags, struct broker_message *reply, struct error *error)
{
    int fd = open(path, flags | O_CLOEXEC);
    if (fd < 0)
        return error_errno(error, errno, "%s", path);
    VEC_PUSH(&reply->fds, fd);
    return 0;
}

/*
 * KVM backs a guest's counters with pinned events, which always go before these: so none is pinned, whatever
 * was asked. Host mode is the whole less guest mode, because on some Intel kernels an event that excludes the
 * guest counts it all the same.
 */
size_t host_counter_attributes(const struct perf_event_attr *event, bool hardware, bool mediated,
                               struct perf_event_attr members[2])
{
    members[0] = *event;
    members[0].pinned = members[0].exclusive = 0;
    members[0].inherit = 1;
    members[0].read_format = PERF_READ_TIMES | PERF_FORMAT_GROUP;
    members[0].exclude_host = 0;
    members[0].exclude_guest = hardware && mediated;
    if (!hardware || mediated)
        return 1;
    members[1] = members[0];
    members[1].exclude_host = 1;
    return 2;
}

static int answer_counter(const struct host_event *event, pid_t tid, struct broker_message *reply,
                          struct error *error)
{
    if (event->refusal)
        return error_errno(error, event->refusal, "%s", event->name);
    bool mediated = host_vpmu_is_mediated();
    for (size_t pmu = 0; pmu < event->encoding.count; pmu++) {
        struct perf_event_attr members[2];
        size_t count =
            host_counter_attributes(&event->encoding.attrs[pmu], event->encoding.hardware, mediated, members);
        members[0].disabled = 1; /* until the group is whole, so that its members cover the same time */
        int leader = -1;
        for (size_t i = 0; i < count; i++) {
            int fd = perf_open(&members[i], tid, -1, leader, 0);
            if (fd < 0)
                return error_errno(error, errno, "%s", event->name);
            VEC_PUSH(&reply->fds, fd);
            leader = i == 0 ? fd : leader;
        }
        if (ioctl(leader, PERF_EVENT_IOC_ENABLE, 0) < 0)
            return error_errno(error, errno, "%s", event->name);
    }
    return 0;
}

static int handle(void *state, const vm_process_vec *vms, const struct broker_message *message,
                  struct broker_message *reply, struct error *error)
{
    struct host_service *service = state;
    struct request request;
    if (message->data.count != sizeof request)
        return error_errno(error, EINVAL, "a request about a VM");
    memcpy(&request, message->data.items, sizeof request);

    const struct vm_process *vm = vm_process_find(vms, request.pid);
    pid_t pid = (pid_t)request.pid, tid = (pid_t)request.tid;
    struct proc_stat stat;
    if (!vm || vm->start_ticks != request.start_ticks || !proc_read_stat(pid, &stat) ||
        stat.start_ticks != vm->start_ticks || stat.state == 'Z')
        return error_errno(error, ESRCH, "the VMM");
    if (request.kind == REQUEST_SURVEY)
        return answer_survey(service, vm, &reply->data);

    char path[64];
    TEXT_FORMAT(path, "/proc/%d/task", pid);
    if (request.kind == REQUEST_TASKS)
        return answer_open(path, O_PATH | O_DIRECTORY, reply, error);
    if (!file_exists("%s/%d", path, tid) && !vhost_worker_serves(tid, pid))
        return error_errno(error, ESRCH, "thread %d", tid);
    TEXT_FORMAT(path, "/proc/%d/task/%d/schedstat", tid, tid);
    if (request.kind == REQUEST_SCHEDSTAT)
        return answer_open(path, O_RDONLY, reply, error);
    if (request.kind == REQUEST_COUNTER && request.event < service->events.count)
        return answer_counter(&service->events.items[request.event], tid, reply, error);
    return error_errno(error, EINVAL, "a request about a VM");
}

/* In the caller. */

void host_service_plan(struct host_service *service, struct broker_plan *plan)
{
    service->service = (struct broker_service){.handle = handle, .state = service};
    VEC_PUSH(&plan->services, &service->service);
}

void host_service_deinit(struct host_service *service)
{
    VEC_FREE(&service->events);
    vhost_workers_deinit(&service->workers);
}

static int call(const struct host_vmm *vmm, enum request_kind kind, pid_t tid, size_t event,
                struct broker_message *reply, struct error *error)
{
    struct request request = {vmm->start_ticks, kind, vmm->pid, (uint32_t)tid, (uint32_t)event};
    return broker_call(vmm->broker, &vmm->service->service, &request, sizeof request, reply, error);
}

int host_vmm_survey(const struct host_vmm *vmm, struct host_survey *survey, struct error *error)
{
    struct broker_message reply = {0};
    if (call(vmm, REQUEST_SURVEY, 0, 0, &reply, error) < 0)
        return -1;
    struct survey_head head;
    memcpy(&head, reply.data.items, sizeof head);
    survey->vcpus_complete = head.vcpus_complete;
    size_t at = sizeof head;
    for (uint32_t i = 0; i < head.threads; i++, at += sizeof(struct surveyed_thread))
        memcpy(VEC_ADD(&survey->threads), reply.data.items + at, sizeof(struct surveyed_thread));
    if (at < reply.data.count)
        byte_vec_append(&survey->cgroups, reply.data.items + at, reply.data.count - at);
    broker_message_deinit(&reply);
    return 0;
}

void host_survey_deinit(struct host_survey *survey)
{
    VEC_FREE(&survey->threads);
    VEC_FREE(&survey->cgroups);
}

static int call_for_fd(const struct host_vmm *vmm, enum request_kind kind, pid_t tid, struct error *error)
{
    struct broker_message reply = {0};
    int fd = call(vmm, kind, tid, 0, &reply, error) < 0 ? -1 : scope_take_fd(&reply.fds.items[0]);
    broker_message_deinit(&reply);
    return fd;
}

int host_vmm_open_tasks(const struct host_vmm *vmm, struct error *error)
{
    return call_for_fd(vmm, REQUEST_TASKS, 0, error);
}

int host_vmm_open_schedstat(const struct host_vmm *vmm, pid_t tid, struct error *error)
{
    return call_for_fd(vmm, REQUEST_SCHEDSTAT, tid, error);
}

int host_vmm_open_counter(const struct host_vmm *vmm, pid_t tid, size_t event, struct host_counter *counter,
                          struct error *error)
{
    struct broker_message reply = {0};
    if (call(vmm, REQUEST_COUNTER, tid, event, &reply, error) < 0)
        return -1;
    counter->members = reply.fds.count / vmm->service->events.items[event].encoding.count;
    counter->fds = reply.fds;
    VEC_FREE(&reply.data);
    return 0;
}
