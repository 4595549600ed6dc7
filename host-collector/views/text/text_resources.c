/* A VM's disks, network and memory, as `stat` prints them. What was quiet takes no room. */
#include <inttypes.h>

#include "analysis/derived.h"
#include "base/text.h"
#include "model/disks.h"
#include "views/text/formats.h"

struct section {
    FILE *file;
    bool has_heading;
};

static FILE *start_line(struct section *section, const char *side, const char *name)
{
    if (!section->has_heading)
        fputs("\n  Disks, network and memory:\n", section->file);
    section->has_heading = true;
    fprintf(section->file, "    %-6s %-*s", side, text_field_width(name, 10), name);
    return section->file;
}

static void write_disks(struct section *section, const struct list *disks, bool of_host, uint64_t span_ns)
{
    VEC_EACH(disk, disks) {
        char read[TEXT_NUMBER_SIZE], written[TEXT_NUMBER_SIZE], time[TEXT_NUMBER_SIZE];
        uint64_t requests = disk_limit_usage(LIMIT_IOPS, disk);
        FILE *file = start_line(section, of_host ? "host" : "guest", disk->name);
        fprintf(file, " %" PRIu64 " reads (%s), %" PRIu64 " writes (%s)",
                disk_limit_usage(LIMIT_READ_IOPS, disk),
                text_bytes(disk_limit_usage(LIMIT_READ_BPS, disk), read),
                disk_limit_usage(LIMIT_WRITE_IOPS, disk),
                text_bytes(disk_limit_usage(LIMIT_WRITE_BPS, disk), written));
        if (requests && disk->amount)
            fprintf(file, ", %s%s each", of_host ? "~" : "", text_duration(disk->amount / requests, time));
        if (derived_ratio(disk->figures[DISK_BUSY_NS], span_ns) >= 0.01)
            fprintf(file, "; busy for %.0f%% of the time",
                    100 * MIN(derived_ratio(disk->figures[DISK_BUSY_NS], span_ns), 1));
        if (quantity_or_zero(disk->figures[DISK_STUCK_NS]))
            fprintf(file, "; completed nothing for %s", text_duration(disk->figures[DISK_STUCK_NS], time));
        fputc('\n', file);
    }
}

static void write_interfaces(struct section *section, const struct list *interfaces, const char *side)
{
    VEC_EACH(interface, interfaces) {
        char in[TEXT_NUMBER_SIZE], out[TEXT_NUMBER_SIZE];
        uint64_t figures[ROW_FIRST_LEVEL];
        for (size_t i = 0; i < ROW_FIRST_LEVEL; i++)
            figures[i] = quantity_or_zero(interface->figures[i]);
        FILE *file = start_line(section, side, interface->name);
        fprintf(file, " %" PRIu64 " packets in (%s), %" PRIu64 " out (%s)", figures[INTERFACE_RX_PACKETS],
                text_bytes(figures[INTERFACE_RX_BYTES], in), figures[INTERFACE_TX_PACKETS],
                text_bytes(figures[INTERFACE_TX_BYTES], out));
        if (figures[INTERFACE_RX_DROPS] || figures[INTERFACE_TX_DROPS])
            fprintf(file, "; dropped %" PRIu64 " in and %" PRIu64 " out", figures[INTERFACE_RX_DROPS],
                    figures[INTERFACE_TX_DROPS]);
        fputc('\n', file);
    }
}

void text_write_resources(FILE *file, const struct vm_snapshot *vm)
{
    const struct guest_snapshot *guest = &vm->guest;
    struct section section = {file, false};
    char bytes[TEXT_NUMBER_SIZE];
    write_disks(&section, &guest->disks, false, guest->span_ns);
    write_disks(&section, &vm->host.storage, true, vm->span_ns);
    write_interfaces(&section, &guest->interfaces, "guest");
    write_interfaces(&section, &vm->host.interfaces, "host");
    if (quantity_or_zero(guest->tcp_retransmits) || quantity_or_zero(guest->listen_overflows))
        fprintf(start_line(&section, "guest", "TCP"),
                " %" PRIu64 " segments sent again, %" PRIu64 " listen overflows\n",
                quantity_or_zero(guest->tcp_retransmits), quantity_or_zero(guest->listen_overflows));
    if (quantity_or_zero(guest->refault_bytes))
        fprintf(start_line(&section, "guest", "memory"), " %s read again after being evicted\n",
                text_bytes(guest->refault_bytes, bytes));
}
