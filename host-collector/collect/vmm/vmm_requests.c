#include "collect/vmm/vmm_requests.h"

struct broker_request host_vmm_request(const struct host_vmm *vmm, enum request_kind kind, pid_t tid)
{
    return (struct broker_request){kind, .pid = vmm->pid, .tid = (uint32_t)tid,
                                   .start_ticks = vmm->start_ticks};
}

int host_vmm_open(const struct host_vmm *vmm, enum request_kind kind, pid_t tid, struct error *error)
{
    return broker_open(vmm->broker, host_vmm_request(vmm, kind, tid), error);
}

int host_vmm_list_threads(const struct host_vmm *vmm, int_vec *tids, struct error *error)
{
    struct broker_message reply = {0};
    tids->count = 0;
    if (broker_call(vmm->broker, host_vmm_request(vmm, REQUEST_LIST_THREADS, 0), &reply, error) < 0)
        return -1;
    for (size_t at = 0; at < reply.data.count; at += sizeof(pid_t))
        memcpy(VEC_ADD(tids), reply.data.items + at, sizeof(pid_t));
    broker_message_deinit(&reply);
    return 0;
}

void host_survey_init(struct host_survey *survey, const byte_vec *reply)
{
    struct survey_reply head;
    memcpy(&head, reply->items, sizeof head);
    survey->vcpus_complete = head.vcpus_complete;
    size_t at = sizeof head;
    for (uint32_t i = 0; i < head.threads; i++, at += sizeof(struct surveyed_thread))
        memcpy(VEC_ADD(&survey->threads), reply->items + at, sizeof(struct surveyed_thread));
    if (at < reply->count)
        byte_vec_append(&survey->cgroups, reply->items + at, reply->count - at);
}

void host_survey_deinit(struct host_survey *survey)
{
    VEC_FREE(&survey->threads);
    VEC_FREE(&survey->cgroups);
}
