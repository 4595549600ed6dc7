#include "collect/exits/attribution.h"

#include <errno.h>

#include "base/map.h"
#include "collect/exits/join.h"
#include "io/loop.h"
#include "wire/timeline_codec.h"

enum {
    /* Often enough for the buffers on both sides, and seldom enough that the agent is a small part of it. */
    ROUND_MS = 200,
    /* Without beacons, the fastest of this many round trips is a round's sample of the clock. */
    ROUND_TRIPS = 4,
};

struct attribution {
    struct attribution_options options;
    uv_timer_t *timer;
    struct watch watch;
    struct join join;

    struct beacon_probe probe;
    struct clock_fit clock;
    struct clock_sample best; /* of this round's probes, if it has had one */
    size_t probes;
    struct map cpus;        /* tid -> 1 + the guest's CPU, as beacons have shown */
    bool numbering_differs; /* they have shown a vCPU N that is not the guest's CPU N */

    struct link *link;   /* NULL while it is stopped */
    bool is_fetching;    /* a timeline is on its way */
    bool is_asked;       /* a tick waits */
    uint64_t fetched_ns; /* when the last timeline was asked for */
};

static void stop(struct attribution *self)
{
    beacon_probe_deinit(&self->probe);
    if (self->link)
        link_forget(self->link, self);
    uv_timer_stop(self->timer);
    exits_vm_listen(self->options.exits, NULL, NULL);
    self->link = NULL;
    self->is_fetching = false;
    self->probes = 0;
}

static void answer(struct attribution *self)
{
    bool was_asked = self->is_asked;
    self->is_asked = false;
    if (was_asked)
        self->options.answered(self->options.context);
}

static void give_up(struct attribution *self, const struct error *failure)
{
    stop(self);
    if (failure->code == 0)
        self->options.declined(self->options.context, failure->text);
    answer(self);
}

struct cpu_lookup {
    struct attribution *self;
    const struct timeline *timeline;
    struct map known; /* tid -> 1 + the answer */
};

static uint32_t find_cpu(const struct cpu_lookup *lookup, uint32_t tid)
{
    struct attribution *self = lookup->self;
    uintptr_t shown = (uintptr_t)map_get(&self->cpus, tid);
    if (shown)
        return (uint32_t)(shown - 1);
    if (self->options.vcpus == 1 && lookup->timeline->cpus.count == 1)
        return lookup->timeline->cpus.items[0].cpu;
    return self->numbering_differs ? JOIN_NO_CPU : exits_vm_vcpu_of(self->options.exits, tid);
}

static uint32_t cpu_of(void *context, uint32_t tid)
{
    struct cpu_lookup *lookup = context;
    if (!map_get(&lookup->known, tid))
        map_put(&lookup->known, tid, (void *)((uintptr_t)find_cpu(lookup, tid) + 1));
    return (uint32_t)((uintptr_t)map_get(&lookup->known, tid) - 1);
}

static void place(struct attribution *self, const struct timeline *timeline)
{
    struct cpu_lookup lookup = {.self = self, .timeline = timeline};
    exits_vm_flush(self->options.exits);
    if (self->clock.count)
        join_place(&self->join, &(struct join_input){timeline, &self->clock, cpu_of, &lookup});
    map_deinit(&lookup.known);
}

static void fetch(struct attribution *self);

static void on_timeline(void *context, const struct wire_bytes *body, const struct error *failure)
{
    struct attribution *self = context;
    struct timeline timeline = {0};
    struct error error;
    self->is_fetching = false;
    if (!body) {
        give_up(self, failure);
        return;
    }
    if (timeline_decode(*body, &self->watch, &timeline, &error) < 0) {
        link_fail(self->link, AGENT_LOST, error.text);
        give_up(self, &(struct error){.code = ENOTCONN});
        return;
    }
    place(self, &timeline);
    timeline_deinit(&timeline);
    if (self->is_asked && self->fetched_ns < self->join.cut_ns)
        fetch(self);
    if (!self->is_fetching)
        answer(self);
}

static void fetch(struct attribution *self)
{
    if (self->is_fetching || !self->link)
        return;
    /* Only a sample from after the exits can show that the guest's clock has not jumped among them. */
    if (!self->probe.beacons && self->probes == 0)
        beacon_probe_send(&self->probe, self->options.beacons, self->link, self->clock.count == 0);
    self->fetched_ns = timeline_now_ns();
    self->is_fetching = link_call(self->link, METHOD_TIMELINE, NULL, on_timeline, self) == 0;
}

static void offer_sample(struct attribution *self, struct clock_sample sample)
{
    if (!self->best.host_ns ||
        clock_bounds_error_ns(sample.offset) < clock_bounds_error_ns(self->best.offset))
        self->best = sample;
}

/* Returns whether any beacon was of use. */
static bool take_sightings(struct attribution *self)
{
    const struct beacon_probe *probe = &self->probe;
    bool has_any = false;
    VEC_EACH(sighting, &probe->sightings) {
        if (sighting->pid != self->options.pid || sighting->index >= probe->reply.stamps.count)
            continue;
        const struct beacon_stamp *stamp = &probe->reply.stamps.items[sighting->index];
        offer_sample(self, clock_sample_of_beacon(stamp->before_ns, sighting->time_ns, stamp->after_ns));
        has_any = true;
        if (stamp->cpu == JOIN_NO_CPU ||
            map_put(&self->cpus, sighting->tid, (void *)((uintptr_t)stamp->cpu + 1)))
            continue;
        uint32_t vcpu = exits_vm_vcpu_of(self->options.exits, sighting->tid);
        self->numbering_differs |= vcpu != UINT32_MAX && vcpu != stamp->cpu;
    }
    return has_any;
}

static void on_probe(void *context, const struct error *failure)
{
    struct attribution *self = context;
    struct beacon_probe *probe = &self->probe;
    if (failure) {
        give_up(self, failure);
        return;
    }
    if (self->probes++ == 0)
        self->best = (struct clock_sample){0};
    offer_sample(self, clock_sample_of_round_trip(probe->sent_ns, probe->reply.time_ns, probe->received_ns));
    if (!take_sightings(self) && !self->is_fetching && !self->is_asked && self->probes < ROUND_TRIPS &&
        beacon_probe_send(probe, self->options.beacons, self->link, false) == 0)
        return;

    if (!clock_fit_add(&self->clock, self->best)) {
        exits_vm_flush(self->options.exits);
        join_drop(&self->join, self->best.host_ns);
    }
    fetch(self);
    self->probes = 0;
}

static void on_timer(uv_timer_t *timer)
{
    struct attribution *self = timer->data;
    if (!self->is_fetching && !self->probe.beacons)
        beacon_probe_send(&self->probe, self->options.beacons, self->link, false);
}

static void on_exit_seen(void *context, const struct single_exit *exit)
{
    join_add_exit(&((struct attribution *)context)->join, exit);
}

struct attribution *attribution_create(const struct attribution_options *options)
{
    if (!exits_vm_listen(options->exits, NULL, NULL))
        return NULL;
    struct attribution *self = NEW(struct attribution);
    self->options = *options;
    self->probe = (struct beacon_probe){.done = on_probe, .context = self};
    self->timer = loop_timer_create(options->loop, self);
    return self;
}

void attribution_destroy(struct attribution *attribution)
{
    if (!attribution)
        return;
    stop(attribution);
    watch_deinit(&attribution->watch);
    join_deinit(&attribution->join);
    map_deinit(&attribution->cpus);
    loop_handle_destroy(attribution->timer);
    free(attribution);
}

void attribution_start(struct attribution *attribution, struct link *link, const struct watch *watch)
{
    const struct attribution_options *options = &attribution->options;
    stop(attribution);
    if (!link_offers(link, METHOD_TIMELINE) || !link_offers(link, METHOD_BEACON)) {
        options->declined(options->context, "the agent is too old to send a timeline; upgrade the agent");
        return;
    }
    watch_deinit(&attribution->watch);
    watch_copy(&attribution->watch, watch);
    /* The guest may have been booted again. */
    attribution->clock = (struct clock_fit){0};
    attribution->numbering_differs = false;
    map_deinit(&attribution->cpus);

    if (beacons_are_visible(options->beacons))
        beacons_keep_watching(options->beacons);
    exits_vm_listen(options->exits, on_exit_seen, attribution);
    attribution->link = link;
    uv_timer_start(attribution->timer, on_timer, ROUND_MS, ROUND_MS);
    fetch(attribution);
}

void attribution_stop(struct attribution *attribution)
{
    stop(attribution);
    attribution->is_asked = false;
}

bool attribution_ask(struct attribution *attribution)
{
    join_cut(&attribution->join, exits_vm_read_ns(attribution->options.exits));
    fetch(attribution);
    attribution->is_asked = attribution->is_fetching;
    return attribution->is_asked;
}

const struct exits *attribution_finish(struct attribution *attribution, const struct exits *reading,
                                       const struct guest_reading *guest)
{
    attribution->is_asked = false;
    /* What is still in the rings from before the cut must not be placed in a later span. */
    exits_vm_flush(attribution->options.exits);
    return join_finish(&attribution->join, reading, guest);
}
