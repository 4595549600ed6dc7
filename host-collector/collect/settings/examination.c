#include "collect/settings/examination.h"

#include "base/clock.h"
#include "base/text.h"
#include "collect/settings/host_files.h"
#include "wire/settings_codec.h"

#define HOST_FRESH_NS (60 * NS_PER_SECOND)

struct examiner {
    struct broker *broker;
    struct host_settings host;
    uint64_t read_ns;
    VEC(const struct examination *) pinned;
};

struct examination {
    struct examiner *examiner;
    const struct vm_process *vm;
    struct guest *guest;
    void (*progress)(void *context);
    void *context;

    bool awaits_host, awaits_guest, has_placement, has_settings;
    struct placement placement;
    struct guest_settings settings;
};

void examiner_plan(struct broker_plan *plan)
{
    plan->allows[REQUEST_SURVEY_THREADS] |= plan->allows[REQUEST_SCAN];
}

struct examiner *examiner_create(struct broker *broker)
{
    struct examiner *examiner = NEW(struct examiner);
    examiner->broker = broker;
    return examiner;
}

void examiner_destroy(struct examiner *examiner)
{
    if (examiner)
        VEC_FREE(&examiner->pinned);
    free(examiner);
}

static void unlist(const struct examination *examination)
{
    struct examiner *examiner = examination->examiner;
    for (size_t i = examiner->pinned.count; i-- > 0;)
        if (examiner->pinned.items[i] == examination)
            VEC_REMOVE(&examiner->pinned, i);
}

static int_vec vcpus_in(const byte_vec *survey)
{
    struct survey_reply head;
    struct surveyed_thread thread;
    int_vec vcpus = {0};
    memcpy(&head, survey->items, sizeof head);
    for (size_t i = 0; head.vcpus_complete && i < head.threads; i++) {
        memcpy(&thread, survey->items + sizeof head + i * sizeof thread, sizeof thread);
        if (thread.role == THREAD_VCPU)
            VEC_PUSH(&vcpus, thread.tid);
    }
    return vcpus;
}

static void on_surveyed(void *context, struct broker_message *reply, const struct error *failure)
{
    (void)failure;
    struct examination *examination = context;
    struct examiner *examiner = examination->examiner;
    uint64_t now_ns = clock_monotonic_ns();
    if (!examiner->read_ns || now_ns > examiner->read_ns + HOST_FRESH_NS) {
        examiner->read_ns = now_ns;
        host_settings_read(&examiner->host, "");
    }
    int_vec vcpus = reply ? vcpus_in(&reply->data) : (int_vec){0};
    examination->has_placement = placement_read(&examination->placement, &examiner->host, "",
                                                (pid_t)examination->vm->identity.pid, &vcpus);
    VEC_FREE(&vcpus);
    unlist(examination);
    if (examination->has_placement && examination->placement.is_pinned)
        VEC_PUSH(&examiner->pinned, examination);
    examination->awaits_host = false;
    examination->progress(examination->context);
}

void examination_ask_host(struct examination *examination)
{
    if (examination->awaits_host || !examination->vm->identity.pid)
        return;
    examination->awaits_host = true;
    broker_send(examination->examiner->broker, broker_request_for(REQUEST_SURVEY_THREADS, examination->vm),
                on_surveyed, examination);
}

static void on_settings(void *context, const struct wire_bytes *body, const struct error *failure)
{
    (void)failure;
    struct examination *examination = context;
    examination->awaits_guest = false;
    examination->has_settings = body && settings_decode(*body, &examination->settings, NULL) == 0;
    examination->progress(examination->context);
}

void examination_ask_guest(struct examination *examination)
{
    struct link *link = examination->guest->link;
    examination->has_settings &= guest_agent_status(examination->guest) == AGENT_CONNECTED;
    if (!examination->awaits_guest && guest_agent_status(examination->guest) == AGENT_CONNECTED &&
        link_offers(link, METHOD_SETTINGS))
        examination->awaits_guest = link_call(link, METHOD_SETTINGS, NULL, on_settings, examination) == 0;
}

struct examination *examination_create(struct examiner *examiner, const struct vm_process *vm,
                                       struct guest *guest, void (*progress)(void *context), void *context)
{
    struct examination *examination = NEW(struct examination);
    *examination = (struct examination){examiner, vm, guest, progress, .context = context};
    examination_ask_host(examination);
    return examination;
}

void examination_destroy(struct examination *examination)
{
    if (!examination)
        return;
    broker_forget(examination->examiner->broker, examination);
    if (examination->guest && examination->guest->link)
        link_forget(examination->guest->link, examination);
    unlist(examination);
    free(examination);
}

bool examination_is_complete(const struct examination *examination)
{
    return !examination->awaits_host && !examination->awaits_guest;
}

static const char *find_pinned_beside(const struct examination *examination)
{
    VEC_EACH(other, &examination->examiner->pinned) {
        cpu_set_t both;
        CPU_AND(&both, &(*other)->placement.cpus, &examination->placement.cpus);
        if (*other != examination && CPU_COUNT(&both) > 0)
            return (*other)->vm->identity.name;
    }
    return NULL;
}

void examination_judge(const struct examination *examination, const struct vpmu_state *vpmu, bool lacks_kvm,
                       struct check_result results[CHECK_COUNT])
{
    const struct vm_process *vm = examination->vm;
    const struct examiner *examiner = examination->examiner;
    const struct inspection inspection = {
        .vm = &vm->identity,
        .lacks_kvm = lacks_kvm,
        .config = vm->config.is_known ? &vm->config : NULL,
        .cpu_option = text_equal(vm->vmm, "qemu") ? vm->cpu_option : NULL,
        .guest = examination->has_settings ? &examination->settings : NULL,
        .host = vm->identity.pid && examiner->read_ns ? &examiner->host : NULL,
        .placement = examination->has_placement ? &examination->placement : NULL,
        .pinned_beside = examination->placement.is_pinned ? find_pinned_beside(examination) : NULL,
        .vpmu = vpmu,
    };
    checks_run(&inspection, results);
}
