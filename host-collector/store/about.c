#include "store/about.h"

#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/command.h"
#include "base/file.h"
#include "base/text.h"
#include "store/database.h"

static const struct {
    const char *key;
    size_t offset;
} fields[] = {
    {"vmperf_version", offsetof(struct about, version)},
    {"host", offsetof(struct about, host)},
    {"kernel", offsetof(struct about, kernel)},
    {"architecture", offsetof(struct about, architecture)},
    {"cpu", offsetof(struct about, cpu)},
    {"cpus", offsetof(struct about, cpus)},
    {"ending", offsetof(struct about, ending)},
};

static bool find_cpu_fact(const char *cpuinfo, const char *key, char value[ABOUT_TEXT_SIZE])
{
    const char *line = strstr(cpuinfo, key);
    const char *colon = line ? strstr(line, ": ") : NULL;
    if (!colon)
        return false;
    char raw[ABOUT_TEXT_SIZE];
    TEXT_FORMAT(raw, "%.*s", (int)strcspn(colon + 2, "\n"), colon + 2);
    text_clean(value, ABOUT_TEXT_SIZE, raw);
    return true;
}

static void name_cpu(char cpu[ABOUT_TEXT_SIZE])
{
    char cpuinfo[4096], implementer[ABOUT_TEXT_SIZE], part[ABOUT_TEXT_SIZE];
    file_read(cpuinfo, sizeof cpuinfo, "/proc/cpuinfo");
    /* arm64 has numbers in place of a name. */
    if (!find_cpu_fact(cpuinfo, "model name", cpu) &&
        find_cpu_fact(cpuinfo, "CPU implementer", implementer) && find_cpu_fact(cpuinfo, "CPU part", part))
        text_format(cpu, ABOUT_TEXT_SIZE, "implementer %s part %s", implementer, part);
}

void about_this_host(struct about *about)
{
    *about = (struct about){0};
    TEXT_COPY(about->version, command_version());
    struct utsname names;
    if (uname(&names) == 0) {
        TEXT_CLEAN(about->host, names.nodename);
        TEXT_CLEAN(about->kernel, names.release);
        TEXT_CLEAN(about->architecture, names.machine);
    }
    name_cpu(about->cpu);
    TEXT_FORMAT(about->cpus, "%ld", sysconf(_SC_NPROCESSORS_ONLN));
}

void about_describe_host(const struct about *about, char *text, size_t size)
{
    text_format(text, size, "%s (%s%s%s CPU%s, %s, Linux %s)", about->host, about->cpu,
                about->cpu[0] ? ", " : "", about->cpus, text_equal(about->cpus, "1") ? "" : "s",
                about->architecture, about->kernel);
}

int about_write(const struct about *about, sqlite3 *database, struct error *error)
{
    AUTO_FINALIZE sqlite3_stmt *insert =
        database_prepare(database, "INSERT OR REPLACE INTO about VALUES (?, nullif(?, ''))", error);
    if (!insert)
        return -1;
    for (size_t i = 0; i < ARRAY_COUNT(fields); i++) {
        sqlite3_bind_text(insert, 1, fields[i].key, -1, SQLITE_STATIC);
        sqlite3_bind_text(insert, 2, (const char *)about + fields[i].offset, -1, SQLITE_STATIC);
        if (database_run(insert, error) < 0)
            return -1;
    }
    return 0;
}

int about_read(struct about *about, sqlite3 *database, struct error *error)
{
    *about = (struct about){0};
    AUTO_FINALIZE sqlite3_stmt *query = database_prepare(database, "SELECT key, value FROM about", error);
    int found = -1;
    while (query && (found = database_step(query, error)) > 0) {
        char key[ABOUT_TEXT_SIZE];
        database_column_text(query, 0, key, sizeof key);
        for (size_t i = 0; i < ARRAY_COUNT(fields); i++)
            if (text_equal(key, fields[i].key))
                database_column_text(query, 1, (char *)about + fields[i].offset, ABOUT_TEXT_SIZE);
    }
    return found;
}
