#include "privileged/vmm_threads.h"

#include <errno.h>
#include <fcntl.h>

#include "base/backoff.h"
#include "base/file.h"
#include "base/text.h"
#include "privileged/discover/vcpu_threads.h"

enum {
    CGROUP_FILE_SIZE = 4096
};

/* A file that is missing from /proc means that its thread has ended. */
static int proc_failure(const char *what, pid_t tid, struct error *error)
{
    return error_errno(error, errno == ENOENT ? ESRCH : errno, "cannot open the %s of process %d", what, tid);
}

static int list_threads(const struct broker_call *call, int_vec *tids, struct error *error)
{
    pid_t pid = (pid_t)call->request.pid;
    return file_list_numbers(tids, "/proc/%d/task", pid) < 0 ? proc_failure("thread list", pid, error) : 0;
}

int vmm_threads_check_tid(const struct broker_call *call, struct error *error)
{
    pid_t pid = (pid_t)call->request.pid, tid = (pid_t)call->request.tid;
    errno = 0;
    if (file_exists("/proc/%d/task/%d", pid, tid) || vhost_worker_serves(tid, pid))
        return 0;
    return error_errno(error, errno_is_transient(errno) ? errno : ESRCH, "thread %d", tid);
}

/* Appends the thread's cgroup file with its terminator, unless `cgroups` has the same text already. */
static int add_cgroup(pid_t pid, pid_t tid, byte_vec *cgroups, struct error *error)
{
    char text[CGROUP_FILE_SIZE];
    ssize_t size = file_read(text, sizeof text, "/proc/%d/task/%d/cgroup", pid, tid);
    if (size < 0 && errno_is_transient(errno))
        return proc_failure("cgroup file", tid, error);
    if (size > 0 && !(cgroups->count && memmem(cgroups->items, cgroups->count, text, (size_t)size + 1)))
        byte_vec_append(cgroups, text, (size_t)size + 1);
    return 0;
}

static struct surveyed_thread classify(pid_t tid, const vcpu_thread_vec *vcpus)
{
    VEC_EACH(vcpu, vcpus)
        if (vcpu->tid == tid)
            return (struct surveyed_thread){tid, THREAD_VCPU, vcpu->vcpu};
    return (struct surveyed_thread){tid, THREAD_OTHER, VCPU_UNNUMBERED};
}

int handle_survey_threads(struct broker_call *call, struct error *error)
{
    pid_t pid = (pid_t)call->request.pid;
    struct vhost_workers *workers = &call->state->vhost_workers;
    int_vec tids = {0};
    vcpu_thread_vec vcpus = {0};
    VEC(struct surveyed_thread) threads = {0};
    byte_vec cgroups = {0};
    bool vcpus_complete = vcpu_threads_find(&call->vm, &vcpus);
    int result = list_threads(call, &tids, error);
    vhost_workers_refresh(workers);
    for (size_t i = 0; i < tids.count && result == 0; i++) {
        struct surveyed_thread thread = classify(tids.items[i], &vcpus);
        VEC_PUSH(&threads, thread);
        if (thread.role == THREAD_VCPU && call->state->steal)
            steal_follow_vcpu(call->state->steal, (uint32_t)pid, (uint32_t)thread.tid);
        if (thread.role == THREAD_VCPU || thread.tid == pid)
            result = add_cgroup(pid, thread.tid, &cgroups, error);
        VEC_EACH(worker, &workers->workers)
            if (worker->owner == thread.tid)
                VEC_PUSH(&threads, ((struct surveyed_thread){worker->pid, THREAD_VHOST_WORKER, 0}));
    }

    struct survey_reply head = {vcpus_complete, (uint32_t)threads.count};
    byte_vec_append(&call->reply.data, &head, sizeof head);
    VEC_EACH(thread, &threads)
        byte_vec_append(&call->reply.data, thread, sizeof *thread);
    if (cgroups.count)
        byte_vec_append(&call->reply.data, cgroups.items, cgroups.count);
    VEC_FREE(&cgroups);
    VEC_FREE(&threads);
    VEC_FREE(&vcpus);
    VEC_FREE(&tids);
    return result;
}

int handle_list_threads(struct broker_call *call, struct error *error)
{
    int_vec tids = {0};
    int result = list_threads(call, &tids, error);
    VEC_EACH(tid, &tids)
        byte_vec_append(&call->reply.data, tid, sizeof *tid);
    VEC_FREE(&tids);
    return result;
}

int handle_open_tasks(struct broker_call *call, struct error *error)
{
    char path[64];
    TEXT_FORMAT(path, "/proc/%u/task", call->request.pid);
    int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? proc_failure("thread list", (pid_t)call->request.pid, error) : reply_with_fd(call, fd);
}

int handle_open_schedstat(struct broker_call *call, struct error *error)
{
    pid_t tid = (pid_t)call->request.tid;
    if (vmm_threads_check_tid(call, error) < 0)
        return -1;
    char path[64];
    TEXT_FORMAT(path, "/proc/%d/task/%d/schedstat", tid, tid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? proc_failure("schedstat file", tid, error) : reply_with_fd(call, fd);
}

int handle_read_cgroup(struct broker_call *call, struct error *error)
{
    return add_cgroup((pid_t)call->request.pid, (pid_t)call->request.tid, &call->reply.data, error);
}
