#include "privileged/discover/pause_watch.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/map.h"
#include "base/proc.h"
#include "base/text.h"
#include "privileged/discover/vcpu_clues.h"

void pause_watch_deinit(struct pause_watch *watch)
{
    if (watch->threads.count)
        close(watch->schedstat);
    VEC_FREE(&watch->threads);
    *watch = (struct pause_watch){0};
}

static bool find_threads(struct pause_watch *watch, const struct vm_process *vm)
{
    if (!vm->identity.vcpus || backoff_is_waiting(&watch->search))
        return false;
    vcpu_threads_find(vm, &watch->threads);
    char path[64];
    if (watch->threads.count) {
        TEXT_FORMAT(path, "/proc/%u/task/%d/schedstat", vm->identity.pid, watch->threads.items[0].tid);
        watch->schedstat = open(path, O_RDONLY | O_CLOEXEC);
    }
    if (watch->threads.count && watch->schedstat >= 0)
        return true;
    watch->threads.count = 0;
    backoff_note_failure(&watch->search);
    return false;
}

/* A thread that a signal has stopped, or whose cgroup is frozen, still shows the system call that it was in.
 */
static bool is_held(pid_t pid, pid_t tid)
{
    char text[1024];
    struct proc_stat stat;
    file_read(text, sizeof text, "/proc/%d/task/%d/stat", pid, tid);
    if (proc_parse_stat(text, &stat) && (stat.state == 'T' || stat.state == 't'))
        return true;
    /* Some compilers inline the first into the second. */
    static const char *const freezers[] = {"do_freezer_trap", "get_signal", "__refrigerator"};
    return file_read_line(text, sizeof text, "/proc/%d/task/%d/wchan", pid, tid) &&
           text_find(freezers, ARRAY_COUNT(freezers), text) >= 0;
}

/* As it is at this instant. */
static enum vm_state look(const struct pause_watch *watch, pid_t pid)
{
    enum vm_state state = VM_STATE_UNKNOWN;
    VEC_EACH(thread, &watch->threads) {
        char text[256];
        if (file_read(text, sizeof text, "/proc/%d/task/%d/syscall", pid, thread->tid) <= 0)
            continue;
        if (text_after(text, "running") || (vcpu_clue_from_syscall(text) >= 0 && !is_held(pid, thread->tid)))
            return VM_STATE_RUNNING;
        state = VM_STATE_PAUSED;
    }
    return state;
}

bool pause_watch_update(struct pause_watch *watch, const struct vm_process *vm)
{
    if (!watch->threads.count && !find_threads(watch, vm))
        return false;
    char text[96];
    ssize_t size = pread(watch->schedstat, text, sizeof text, 0);
    if (size <= 0) {
        pause_watch_deinit(watch);
        return false;
    }
    uint64_t activity = map_hash(MAP_HASH_START, text, (size_t)size);
    bool has_run = activity != watch->activity;
    watch->activity = activity;
    watch->has_run_since_look |= has_run;
    if (!watch->has_run_since_look || (has_run && watch->state == VM_STATE_RUNNING))
        return true;

    enum vm_state seen = look(watch, (pid_t)vm->identity.pid);
    watch->is_in_doubt = seen == VM_STATE_PAUSED && has_run && watch->state != VM_STATE_PAUSED;
    watch->has_run_since_look = watch->is_in_doubt;
    if (!watch->is_in_doubt)
        watch->state = seen;
    return true;
}
