/* A VM with one target, whose figures a test sets before it asks for the answer. */
#pragma once

#include "analysis/causes/answer.h"
#include "analysis/causes/split.h"
#include "analysis/merge/neighbours.h"
#include "support/snapshots.h"
#include "support/unit.h"

#define MS NS_PER_MS

struct scene {
    struct snapshot snapshot;
    struct vm_snapshot *vm;
    struct target_snapshot *target;
    struct answer answer;
};

/* One second of a VM with one vCPU and one target. The times are in milliseconds. */
static inline void set_times(struct scene *scene, uint64_t running, uint64_t stolen, uint64_t queued)
{
    scene->target->cpu_ns = scene->vm->guest.guest_busy_ns = (running + stolen) * MS;
    scene->target->running_ns = scene->vm->host.vcpu_run_ns = running * MS;
    scene->target->stolen_ns = scene->vm->host.vcpu_wait_ns = stolen * MS;
    scene->target->queued_ns = queued * MS;
    scene->vm->guest.guest_idle_ns = 1000 * MS * scene->vm->vm.vcpus - scene->vm->guest.guest_busy_ns;
    scene->vm->guest.guest_steal_ns = stolen * MS;
}

/* A process of the guest that ran for so long, while the target waited for it. */
static inline struct list_row *add_rival(struct scene *scene, const char *name, uint64_t ms)
{
    struct list_row *rival = VEC_ADD(&scene->target->waited_for);
    *rival = (struct list_row){ROW_GUEST_PROCESS, 7, .amount = ms * MS};
    TEXT_COPY(rival->name, name);
    return rival;
}

static inline int make_scene(void **state)
{
    struct scene *scene = *state = NEW(struct scene);
    VEC_RESERVE(&scene->snapshot.vms, 2);
    scene->vm = snapshot_add_vm(&scene->snapshot, "shop", "1");
    snapshot_add_host(scene->vm, 100, 0, 0);
    scene->vm->has_guest = scene->vm->is_total = true;
    scene->vm->guest.span_ns = 1000 * MS;
    scene->vm->host.throttled_ns = 0;
    scene->target = snapshot_add_target(scene->vm, "nginx", 0);
    scene->target->kind = TARGET_NAME;
    scene->target->method = COUNTING_SHARED;
    scene->target->threads = 16;
    scene->target->guest_throttled_ns = scene->target->io_wait_ns = scene->target->queued_idle_ns = 0;
    return 0;
}

static inline int release(void **state)
{
    struct scene *scene = *state;
    answer_deinit(&scene->answer);
    snapshot_deinit(&scene->snapshot);
    free(scene);
    return 0;
}

static inline void answer(struct scene *scene)
{
    answer_deinit(&scene->answer);
    VEC_FREE(&scene->vm->neighbours);
    VEC_EACH(vm, &scene->snapshot.vms)
        splitter_advance(&(struct splitter){0}, vm);
    neighbours_note(scene->vm, &scene->snapshot, ROW_GUEST_PROCESS);
    answer_find(&scene->answer, scene->vm, scene->target);
}

static inline const char *advice_of(const struct scene *scene)
{
    static char text[CAUSE_ADVICE_SIZE];
    return cause_advice(scene->answer.causes.items, &scene->vm->vm, NULL, text);
}

static inline const struct cause *expect_first(struct scene *scene, enum cause_id code, const char *words)
{
    answer(scene);
    const struct cause *cause = &scene->answer.causes.items[0];
    assert_string_equal(cause_table[cause->id].code, cause_table[code].code);
    if (!strstr(cause->message, words))
        fail_msg("\"%s\" is not in \"%s\"", words, cause->message);
    return cause;
}

#define SCENE_TEST(name) cmocka_unit_test_setup_teardown(name, make_scene, release)
