#include "wire/facts_codec.h"

#include "base/text.h"
#include "facts.pb-c.h"

void facts_encode_request(const struct probe_request *request, bool fresh, byte_vec *bytes)
{
    char *names[FACTS_REQUIRED_MAX];
    for (size_t i = 0; i < request->required_count; i++)
        names[i] = (char *)request->required[i];
    Vmperf__FactsRequest message = VMPERF__FACTS_REQUEST__INIT;
    message.required = names;
    message.n_required = request->required_count;
    message.thorough = request->thorough;
    message.fresh = fresh;
    wire_pack(&message.base, bytes);
}

int facts_decode_request(struct wire_bytes bytes, struct probe_request *request, bool *fresh,
                         struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__FactsRequest *message =
        wire_unpack(&arena, &vmperf__facts_request__descriptor, bytes, error);
    if (!message)
        return -1;
    *request = (struct probe_request){.thorough = message->thorough};
    *fresh = message->fresh;
    for (size_t i = 0; i < message->n_required; i++)
        if (probe_request_add(request, message->required[i], error) < 0)
            return -1;
    probe_request_default(request);
    return 0;
}

static void encode_fields(struct wire_arena *arena, const struct machine_facts *machine,
                          Vmperf__MachineFacts *message)
{
    size_t count = 0;
    while (machine_fields[count].name)
        count++;
    message->facts = wire_allocate_messages(arena, &vmperf__machine_facts__fact__descriptor, count);
    for (const struct fact_field *field = machine_fields; field->name; field++) {
        bool is_text = field->type == FACT_TEXT;
        if (is_text ? !fact_text(machine, field)[0] : fact_number(machine, field) == FACT_UNKNOWN)
            continue;
        Vmperf__MachineFacts__Fact *fact = message->facts[message->n_facts++];
        fact->name = (char *)field->name;
        if (is_text)
            fact->text = (char *)fact_text(machine, field);
        else
            fact->number = fact_number(machine, field);
    }
}

static Vmperf__MachineFacts__Trial *encode_trial(struct wire_arena *arena, const struct trial *trial)
{
    Vmperf__MachineFacts__Trial *message = wire_allocate(arena, 1, sizeof *message);
    vmperf__machine_facts__trial__init(message);
    message->rounds = trial->rounds;
    message->count = trial->count;
    message->enabled_ns = trial->enabled_ns;
    message->running_ns = trial->running_ns;
    return message;
}

void facts_encode_reply(const struct machine_facts *machine, uint64_t age_ns, byte_vec *bytes)
{
    AUTO_ARENA struct wire_arena arena = {0};
    Vmperf__MachineFacts message = VMPERF__MACHINE_FACTS__INIT;
    message.age_ns = age_ns;
    message.software = machine->software;
    encode_fields(&arena, machine, &message);

    message.n_events = machine->event_count;
    message.events =
        wire_allocate_messages(&arena, &vmperf__machine_facts__event__descriptor, message.n_events);
    for (size_t i = 0; i < message.n_events; i++) {
        const struct event_facts *event = &machine->events[i];
        message.events[i]->model_specific = event->is_model_specific;
        message.events[i]->name = (char *)event->name;
        message.events[i]->kind = event->kind;
        message.events[i]->open = event->open;
        message.events[i]->alone = encode_trial(&arena, &event->alone);
        message.events[i]->together = encode_trial(&arena, &event->together);
    }

    message.n_holders = machine->holder_count;
    message.holders =
        wire_allocate_messages(&arena, &vmperf__machine_facts__holder__descriptor, message.n_holders);
    for (size_t i = 0; i < message.n_holders; i++) {
        message.holders[i]->pid = machine->holders[i].pid;
        message.holders[i]->events = machine->holders[i].events;
        message.holders[i]->name = (char *)machine->holders[i].name;
    }
    wire_pack(&message.base, bytes);
}

static int decode_fact(const Vmperf__MachineFacts__Fact *fact, struct machine_facts *machine,
                       struct error *error)
{
    for (const struct fact_field *field = machine_fields; field->name; field++) {
        if (!text_equal(field->name, fact->name))
            continue;
        if (field->type != FACT_TEXT)
            return fact_set_number(machine, field, fact->number, error);
        fact_set_text(machine, field, fact->text);
    }
    return 0;
}

static struct trial decode_trial(const Vmperf__MachineFacts__Trial *message)
{
    if (!message)
        return (struct trial){0};
    return (struct trial){message->rounds, message->count, message->enabled_ns, message->running_ns};
}

static enum open_result decode_open(uint32_t number)
{
    return number < OPEN_RESULT_COUNT ? (enum open_result)number : OPEN_OTHER;
}

static void decode_event(const Vmperf__MachineFacts__Event *message, struct event_facts *event)
{
    TEXT_CLEAN(event->name, message->name);
    event->kind = message->kind < KIND_COUNT ? (enum event_kind)message->kind : KIND_OTHER;
    event->open = decode_open(message->open);
    event->is_model_specific = message->model_specific;
    event->alone = decode_trial(message->alone);
    event->together = decode_trial(message->together);
}

int facts_decode_reply(struct wire_bytes bytes, const struct probe_request *request,
                       struct machine_facts *machine, uint64_t *age_ns, struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__MachineFacts *message =
        wire_unpack(&arena, &vmperf__machine_facts__descriptor, bytes, error);
    if (!message)
        return -1;
    if (message->n_events > FACTS_EVENTS_MAX)
        return error_set(error, "the facts have more than %d events", FACTS_EVENTS_MAX);

    machine_facts_init(machine);
    *age_ns = message->age_ns;
    machine->software = decode_open(message->software);
    for (size_t i = 0; i < message->n_facts; i++)
        if (decode_fact(message->facts[i], machine, error) < 0)
            return -1;
    machine->event_count = message->n_events;
    for (size_t i = 0; i < machine->event_count; i++)
        decode_event(message->events[i], &machine->events[i]);
    machine->holder_count = MIN(message->n_holders, (size_t)FACTS_HOLDERS_MAX);
    for (size_t i = 0; i < machine->holder_count; i++) {
        machine->holders[i].pid = message->holders[i]->pid;
        machine->holders[i].events = message->holders[i]->events;
        TEXT_CLEAN(machine->holders[i].name, message->holders[i]->name);
    }

    for (size_t i = 0; i < request->required_count; i++)
        if (!machine_facts_event(machine, request->required[i]))
            return error_set(error, "the facts leave out the event \"%s\"", request->required[i]);
    return machine_facts_check(machine, error);
}
