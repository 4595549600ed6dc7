#include "resources/statistics.h"

#include <ctype.h>

#include "base/clock.h"
#include "base/text.h"

enum {
    SECTOR_SIZE = 512,
    /* A shorter silence can be one ordinary request. */
    LEAST_STUCK_MS = 50,
};

/* Moves past one word of a line, and gives it as a number. */
static uint64_t take_number(const char **text)
{
    *text += strspn(*text, " \t");
    uint64_t value = isdigit((unsigned char)**text) ? strtoull(*text, NULL, 10) : UNMEASURED;
    *text += strcspn(*text, " \t\n");
    return value <= QUANTITY_MAX ? value : UNMEASURED;
}

static bool take_numbers(const char **text, uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if ((numbers[i] = take_number(text)) == UNMEASURED)
            return false;
    return true;
}

static void take_name(const char **text, const char *ends, struct list_row *row)
{
    char name[ROW_NAME_SIZE];
    *text += strspn(*text, " ");
    size_t length = strcspn(*text, ends);
    TEXT_FORMAT(name, "%.*s", (int)MIN(length, sizeof name), *text);
    TEXT_CLEAN(row->name, name);
    *text += length;
}

static const char *next_line(const char *text)
{
    text = strchrnul(text, '\n');
    return text + (*text == '\n');
}

static uint64_t times(uint64_t value, uint64_t factor)
{
    return MIN(value, QUANTITY_MAX / factor) * factor;
}

uint64_t statistics_find(const char *text, const char *word)
{
    for (const char *at = text; (at = strstr(at, word)); at++) {
        const char *rest = at + strlen(word);
        if ((at == text || isspace((unsigned char)at[-1])) && *rest && strchr(" :=", *rest++))
            return take_number(&rest);
    }
    return UNMEASURED;
}

uint64_t statistics_find_column(const char *text, const char *group, const char *name)
{
    while (*text && !text_after(text, group))
        text = next_line(text);
    for (const char *values = next_line(text); *text && *text != '\n';) {
        text += strspn(text, " ");
        size_t length = strcspn(text, " \n");
        uint64_t value = take_number(&values);
        if (length == strlen(name) && text_after(text, name))
            return value;
        text += length;
    }
    return UNMEASURED;
}

struct list statistics_parse_disks(const char *text)
{
    enum {
        READS,
        READ_SECTORS = 2,
        READ_MS,
        WRITES,
        WRITE_SECTORS = 6,
        WRITE_MS,
        IN_FLIGHT,
        BUSY_MS,
        FIELDS
    };
    struct list disks = {.is_measured = true};
    for (; *text; text = next_line(text)) {
        uint64_t number[2], field[FIELDS];
        if (!take_numbers(&text, number, 2))
            continue;
        struct list_row row = {.kind = ROW_DEVICE,
                               .id = statistics_device((uint32_t)number[0], (uint32_t)number[1])};
        take_name(&text, " \n", &row);
        if (!take_numbers(&text, field, FIELDS) || !(field[READS] || field[WRITES] || field[IN_FLIGHT]))
            continue;
        row.figures[DISK_WAIT_NS] = times(field[READ_MS] + field[WRITE_MS], NS_PER_MS);
        row.figures[DISK_READS] = field[READS];
        row.figures[DISK_WRITES] = field[WRITES];
        row.figures[DISK_READ_BYTES] = times(field[READ_SECTORS], SECTOR_SIZE);
        row.figures[DISK_WRITE_BYTES] = times(field[WRITE_SECTORS], SECTOR_SIZE);
        row.figures[DISK_BUSY_NS] = times(field[BUSY_MS], NS_PER_MS);
        row.figures[DISK_IN_FLIGHT] = field[IN_FLIGHT];
        VEC_PUSH(&disks, row);
    }
    return disks;
}

struct list statistics_parse_interfaces(const char *text)
{
    enum {
        BYTES,
        PACKETS,
        DROPS = 3,
        SENT = 8,
        FIELDS = SENT + DROPS + 1
    };
    struct list interfaces = {.is_measured = true};
    for (; *text; text = next_line(text)) {
        uint64_t field[FIELDS];
        struct list_row row = {.kind = ROW_DEVICE};
        take_name(&text, ":\n", &row);
        if (*text != ':')
            continue;
        text++;
        if (!take_numbers(&text, field, FIELDS))
            continue;
        row.figures[INTERFACE_RX_DROPS] = field[DROPS];
        row.figures[INTERFACE_TX_DROPS] = field[SENT + DROPS];
        row.figures[INTERFACE_RX_PACKETS] = field[PACKETS];
        row.figures[INTERFACE_TX_PACKETS] = field[SENT + PACKETS];
        row.figures[INTERFACE_RX_BYTES] = field[BYTES];
        row.figures[INTERFACE_TX_BYTES] = field[SENT + BYTES];
        VEC_PUSH(&interfaces, row);
    }
    return interfaces;
}

static bool had_request(const struct list *disks, uint64_t device)
{
    VEC_EACH(disk, disks)
        if (disk->id == device)
            return disk->figures[DISK_IN_FLIGHT] > 0;
    return false;
}

struct list statistics_take_disk_rises(struct list *last, struct list now, uint64_t span_ns)
{
    struct list before = *last;
    VEC_UNSHARE(&before);
    struct list rises = list_take_rises(last, now);
    VEC_EACH(disk, &rises) {
        uint64_t *figures = disk->figures;
        bool is_stuck = figures[DISK_IN_FLIGHT] && !figures[DISK_READS] && !figures[DISK_WRITES] &&
                        span_ns >= LEAST_STUCK_MS * NS_PER_MS && had_request(&before, disk->id);
        figures[DISK_STUCK_NS] = is_stuck ? span_ns : 0;
        /* Some kernels sample the busy time only when a request starts or ends, and so miss long ones. */
        uint64_t serial_ns = figures[DISK_WAIT_NS] / MAX(figures[DISK_IN_FLIGHT], 1);
        figures[DISK_BUSY_NS] = is_stuck ? span_ns : MIN(MAX(figures[DISK_BUSY_NS], serial_ns), span_ns);
    }
    VEC_FREE(&before);
    return rises;
}
