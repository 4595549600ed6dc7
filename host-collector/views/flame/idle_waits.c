#include "views/flame/idle_waits.h"

#include <string.h>

/* clang-format off */
/* Parts of the names of the kernel's functions, and of the C library's for a kernel that hides its own. */
static const char *const waits_for_work[] = {
    "epoll_wait", "epoll_pwait", "_accept", "sigtimedwait", "sigsuspend", "sys_pause", "do_wait", "sys_poll",
    "sys_ppoll", "do_select", "futex_wait", "sem_wait", "pthread_cond_",
};
static const char *const waits_for_lock[] = {"mutex", "Mutex", "_lock", "Lock", "rwlock", "futex_lock_pi"};
/* clang-format on */

enum stack_kind {
    STACK_OTHER,
    STACK_IDLE,
    STACK_LOCKED,
};

static bool has_any(const char *text, const char *const *parts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strstr(text, parts[i]))
            return true;
    return false;
}

static enum stack_kind kind_of(const struct frame_name *name)
{
    if (name->kind != FRAME_KERNEL && !frame_is_user_code(name->kind))
        return STACK_OTHER;
    /* A condition variable's functions have the word in their C++ signatures. */
    if (name->kind != FRAME_KERNEL && !strcasestr(name->text, "cond") &&
        has_any(name->text, waits_for_lock, ARRAY_COUNT(waits_for_lock)))
        return STACK_LOCKED;
    return has_any(name->text, waits_for_work, ARRAY_COUNT(waits_for_work)) ? STACK_IDLE : STACK_OTHER;
}

void idle_waits_remove(struct report *report)
{
    struct report_frame *path[REPORT_DEPTH_MAX + 1];
    enum stack_kind kinds[REPORT_DEPTH_MAX + 1];
    VEC_EACH(frame, &report->frames) {
        uint32_t depth = frame->depth;
        path[depth] = frame;
        kinds[depth] = depth ? MAX(kinds[depth - 1], kind_of(report_name(report, frame->name))) : STACK_OTHER;
        if (kinds[depth] != STACK_IDLE)
            continue;
        for (uint32_t i = 0; i <= depth; i++) {
            path[i]->weight = quantity_rise(frame->self_weight, path[i]->weight);
            path[i]->samples = quantity_rise(frame->self_samples, path[i]->samples);
        }
        frame->self_weight = frame->self_samples = 0;
    }
}
