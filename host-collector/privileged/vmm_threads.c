/* Surveys a VMM's threads, and opens the files from which the main process reads their times. */
#include <fcntl.h>

#include "base/backoff.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/scope.h"
#include "base/text.h"
#include "privileged/discover/vcpu_threads.h"
#include "privileged/handlers.h"

#define KVM_FOLDER "/sys/kernel/debug/kvm"

enum {
    CGROUP_FILE_SIZE = 4096
};

struct survey {
    struct broker_call *call;
    pid_t pid;
    struct survey_reply head;
    VEC(struct surveyed_thread) threads;
    byte_vec cgroups;
    bool has_tickless_cpus;
    char main_name[32];
    int shortage; /* an errno value, or 0 */
};

/* Appends the thread's cgroup file with its terminator, unless `cgroups` has the same text already. Returns
 * the errno value of a shortage, or 0. */
static int add_cgroup(pid_t pid, pid_t tid, byte_vec *cgroups)
{
    char text[CGROUP_FILE_SIZE];
    ssize_t size = file_read(text, sizeof text, "/proc/%d/task/%d/cgroup", pid, tid);
    if (size > 0 && !(cgroups->count && memmem(cgroups->items, cgroups->count, text, (size_t)size + 1)))
        byte_vec_append(cgroups, text, (size_t)size + 1);
    return size < 0 && errno_is_transient(errno) ? errno : 0;
}

static reply_fd add_file(struct survey *survey, int folder, const char *path, int flags)
{
    if (reply_with_fd(survey->call, openat(folder, path, flags | O_CLOEXEC)) == 0)
        return (reply_fd)survey->call->reply.fds.count;
    if (errno_is_transient(errno))
        survey->shortage = errno;
    return 0;
}

static reply_fd add_thread_file(struct survey *survey, pid_t pid, pid_t tid, const char *name)
{
    char path[64];
    TEXT_FORMAT(path, "/proc/%d/task/%d/%s", pid, tid, name);
    return add_file(survey, AT_FDCWD, path, O_RDONLY);
}

/* Where the VMM gives its threads no names, any of them may be an I/O thread. */
static void name_helper(const struct survey *survey, struct surveyed_thread *thread)
{
    char name[32];
    pid_t pid = thread->role == THREAD_VHOST_WORKER ? thread->tid : survey->pid;
    if (file_read_line(name, sizeof name, "/proc/%d/task/%d/comm", pid, thread->tid) &&
        (text_equal(name, survey->main_name) || text_after(name, "IO ") || text_after(name, "vhost-")))
        TEXT_CLEAN(thread->helper_name, thread->tid == survey->pid ? "main loop" : name);
}

static void add_thread(struct survey *survey, struct surveyed_thread thread)
{
    struct broker_state *state = survey->call->state;
    bool is_vcpu = thread.role == THREAD_VCPU, is_worker = thread.role == THREAD_VHOST_WORKER;
    if (survey->call->request.value & SURVEY_OPENS_THREADS) {
        if (is_vcpu || is_worker || !survey->head.vcpus_complete)
            thread.schedstat =
                add_thread_file(survey, is_worker ? thread.tid : survey->pid, thread.tid, "schedstat");
        /* Reading the first thread's file can block while the process execs. */
        if (is_vcpu && survey->has_tickless_cpus && thread.tid != survey->pid)
            thread.stat = add_thread_file(survey, survey->pid, thread.tid, "stat");
    }
    if (!is_vcpu && survey->head.vcpus_complete)
        name_helper(survey, &thread);
    if (state->steal && (is_vcpu || thread.helper_name[0]))
        steal_follow_thread(state->steal, (uint32_t)survey->pid, (uint32_t)thread.tid, is_vcpu);
    if (state->counters && (is_worker || thread.tid == survey->pid) &&
        !cpu_counters_follow(state->counters, &survey->call->vm, (uint32_t)thread.tid))
        survey->head.counts_events = false;
    if (!survey->shortage && (is_vcpu || thread.tid == survey->pid))
        survey->shortage = add_cgroup(survey->pid, thread.tid, &survey->cgroups);
    VEC_PUSH(&survey->threads, thread);
}

static struct surveyed_thread classify(pid_t tid, const vcpu_thread_vec *vcpus)
{
    VEC_EACH(vcpu, vcpus)
        if (vcpu->tid == tid)
            return (struct surveyed_thread){tid, THREAD_VCPU, .vcpu = vcpu->vcpu};
    return (struct surveyed_thread){tid, THREAD_OTHER, .vcpu = VCPU_UNNUMBERED};
}

/* KVM names a VM's folder after the thread that created it, and its descriptor. */
static void add_statistics(struct survey *survey, const int_vec *tids)
{
    AUTO_CLOSEDIR DIR *folder = opendir(KVM_FOLDER);
    if (!folder && errno_is_transient(errno))
        survey->shortage = errno;
    for (const struct dirent *entry; folder && !survey->head.statistics && (entry = readdir(folder));) {
        long creator = strtol(entry->d_name, NULL, 10);
        VEC_EACH(tid, tids)
            if (*tid == creator)
                survey->head.statistics = add_file(survey, dirfd(folder), entry->d_name, O_PATH);
    }
}

static void survey_threads(struct survey *survey, const int_vec *tids)
{
    struct broker_call *call = survey->call;
    vcpu_thread_vec vcpus = {0};
    survey->head.vcpus_complete = vcpu_threads_find(&call->vm, &vcpus);
    survey->head.counts_events = call->state->counters != NULL;
    file_read_line(survey->main_name, sizeof survey->main_name, "/proc/%d/comm", survey->pid);
    vhost_workers_refresh(&call->state->vhost_workers);
    VEC_EACH(tid, tids) {
        add_thread(survey, classify(*tid, &vcpus));
        VEC_EACH(worker, &call->state->vhost_workers.workers)
            if (worker->owner == *tid && vhost_worker_serves(worker->pid, survey->pid))
                add_thread(survey, (struct surveyed_thread){worker->pid, .role = THREAD_VHOST_WORKER});
    }
    VEC_FREE(&vcpus);
    char tasks[32];
    TEXT_FORMAT(tasks, "/proc/%d/task", survey->pid);
    if (call->request.value & SURVEY_OPENS_THREADS)
        survey->head.tasks = add_file(survey, AT_FDCWD, tasks, O_PATH);
    if (call->request.value & SURVEY_OPENS_STATISTICS)
        add_statistics(survey, tids);
}

int handle_survey_threads(struct broker_call *call, struct error *error)
{
    struct survey survey = {call, (pid_t)call->request.pid,
                            .has_tickless_cpus = call->state->has_tickless_cpus};
    int_vec tids = {0};
    int code = file_list_numbers(&tids, "/proc/%d/task", survey.pid) < 0 ? errno : 0;
    if (!code) {
        survey_threads(&survey, &tids);
        code = survey.shortage;
    }
    survey.head.threads = (uint32_t)survey.threads.count;
    byte_vec_append(&call->reply.data, &survey.head, sizeof survey.head);
    VEC_EACH(thread, &survey.threads)
        byte_vec_append(&call->reply.data, thread, sizeof *thread);
    if (survey.cgroups.count)
        byte_vec_append(&call->reply.data, survey.cgroups.items, survey.cgroups.count);
    VEC_FREE(&survey.cgroups);
    VEC_FREE(&survey.threads);
    VEC_FREE(&tids);
    return code ? error_errno(error, code == ENOENT ? ESRCH : code, "cannot open the threads of process %d",
                              survey.pid)
                : 0;
}

int handle_read_cgroup(struct broker_call *call, struct error *error)
{
    int code = add_cgroup((pid_t)call->request.pid, (pid_t)call->request.tid, &call->reply.data);
    return code ? error_errno(error, code, "cannot read the cgroup of thread %u", call->request.tid) : 0;
}
