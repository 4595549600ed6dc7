/* Facts reach the rules from the wire and from a file. This is what the fuzzers of both do with them. */
#pragma once

#include "base/scope.h"
#include "base/text.h"
#include "driver.h"
#include "vpmu_check/report.h"

/* Of a QEMU guest whose cycles and instructions opened so. */
static inline void verdicts_make_facts(struct facts *facts, enum open_result open)
{
    facts_init(facts, SCOPE_VM);
    struct machine_facts *guest = &facts->guest;
    TEXT_COPY(guest->architecture, "x86_64");
    TEXT_COPY(guest->hypervisor, "KVMKVMKVM");
    TEXT_COPY(guest->dmi_vendor, "QEMU");
    guest->hypervisor_flag = guest->holders_seen = guest->holder_count = 1;
    guest->holders[0] = (struct holder){7, 2, "perf"};
    guest->paranoid = guest->counters = 3;
    struct trial trial = {open == OPEN_OK ? 1000000 : 0, 2000000, 1000000, 1000000};
    guest->events[0] = (struct event_facts){"cycles", KIND_CYCLES, open, .alone = trial, .together = trial};
    guest->events[1] =
        (struct event_facts){"instructions", KIND_INSTRUCTIONS, open, .alone = trial, .together = trial};
    guest->event_count = 2;
    facts->has_host = true;
    facts->host.machine = *guest;
}

static inline void verdicts_judge(const struct facts *facts)
{
    struct requirements required = {0};
    probe_request_default(&required.events);
    struct diagnosis diagnosis;
    int result = rules_judge(facts, &required, &diagnosis, NULL);
    assert(result == 0);

    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    struct check_report report = {facts, &required.events, &diagnosis};
    report_text(&report, out);
    report_json(&report, out);
    fclose(out);
    fuzz_assert_inert(text);
}
