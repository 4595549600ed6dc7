#include "collect/vmm/vmm_requests.h"

#include "base/scope.h"

struct broker_request host_vmm_request(const struct host_vmm *vmm, enum request_kind kind)
{
    return (struct broker_request){kind, .pid = vmm->pid, .start_ticks = vmm->start_ticks};
}

void host_survey_init(struct host_survey *survey, struct broker_message *reply)
{
    const byte_vec *data = &reply->data;
    survey->reply = reply;
    memcpy(&survey->head, data->items, sizeof survey->head);
    size_t at = sizeof survey->head;
    for (uint32_t i = 0; i < survey->head.threads; i++, at += sizeof(struct surveyed_thread))
        memcpy(VEC_ADD(&survey->threads), data->items + at, sizeof(struct surveyed_thread));
    if (at < data->count)
        byte_vec_append(&survey->cgroups, data->items + at, data->count - at);
}

void host_survey_deinit(struct host_survey *survey)
{
    VEC_FREE(&survey->threads);
    VEC_FREE(&survey->cgroups);
}

int host_survey_take(const struct host_survey *survey, reply_fd position)
{
    return position ? scope_take_fd(&survey->reply->fds.items[position - 1]) : -1;
}
