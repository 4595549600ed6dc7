#include "resources/largest_process.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

uint64_t machine_memory_bytes(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

static uint64_t resident_bytes(int pid)
{
    char text[128];
    const char *second = file_read_line(text, sizeof text, "/proc/%d/statm", pid) ? strchr(text, ' ') : NULL;
    return second ? strtoull(second, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE) : 0;
}

void largest_processes_find(enum row_kind kind, struct list_row largest[LARGEST_PROCESSES])
{
    int_vec pids = {0};
    memset(largest, 0, LARGEST_PROCESSES * sizeof *largest);
    file_list_numbers(&pids, "/proc");
    VEC_EACH(pid, &pids) {
        struct list_row row = {kind, (uint64_t)*pid, .figures = {[MEMORY_HELD_BYTES] = resident_bytes(*pid)}};
        for (size_t i = 0; i < LARGEST_PROCESSES; i++) {
            if (row.figures[MEMORY_HELD_BYTES] > largest[i].figures[MEMORY_HELD_BYTES]) {
                struct list_row smaller = largest[i];
                largest[i] = row;
                row = smaller;
            }
        }
    }
    VEC_FREE(&pids);
    for (size_t i = 0; i < LARGEST_PROCESSES; i++) {
        char name[64] = "";
        file_read_line(name, sizeof name, "/proc/%d/comm", (int)largest[i].id);
        TEXT_CLEAN(largest[i].name, name);
        largest[i].figures[MEMORY_TOTAL_BYTES] = machine_memory_bytes();
    }
}
