#include "collect/vmm/cgroup_paths.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

/* Copies the line that `text` starts with, or as much as fits, and returns where the next starts. */
static const char *take_line(const char *text, char *line, size_t size)
{
    size_t length = strcspn(text, "\n");
    text_format(line, size, "%.*s", (int)MIN(length, size), text);
    return text + length + (text[length] == '\n');
}

static bool lists_cpu(const char *list, size_t length)
{
    char padded[256];
    TEXT_FORMAT(padded, ",%.*s,", (int)MIN(length, sizeof padded), list);
    return strstr(padded, ",cpu,");
}

void cgroup_mount_parse(const char *mountinfo, struct cgroup_mount *mount)
{
    *mount = (struct cgroup_mount){0};
    while (*mountinfo && !mount->is_v1) {
        char line[2048], type[16], options[256];
        struct cgroup_mount found = {0};
        mountinfo = take_line(mountinfo, line, sizeof line);
        const char *tail = strstr(line, " - ");
        if (!tail || sscanf(line, "%*s %*s %*s %511s %511s", found.root, found.directory) != 2 ||
            sscanf(tail, " - %15s %*s %255s", type, options) != 2)
            continue;
        /* Where both are mounted, a controller that version 1 has is not in version 2. */
        found.is_v1 = text_equal(type, "cgroup") && lists_cpu(options, strlen(options));
        if (found.is_v1 || (text_equal(type, "cgroup2") && !mount->directory[0]))
            *mount = found;
    }
}

/* A cgroup outside our cgroup namespace is shown with "..". */
static bool place(const struct cgroup_mount *mount, const char *path, char directory[CGROUP_PATH_SIZE])
{
    const char *below = text_equal(mount->root, "/") ? path : text_after(path, mount->root);
    if (!below || (*below && *below != '/') || strstr(path, "/../") || text_ends_with(path, "/.."))
        return false;
    return text_format(directory, CGROUP_PATH_SIZE, "%s%s", mount->directory,
                       text_equal(below, "/") ? "" : below);
}

bool cgroup_directory_parse(const struct cgroup_mount *mount, const char *text,
                            char directory[CGROUP_PATH_SIZE])
{
    while (*text && mount->directory[0]) {
        char line[2 * CGROUP_PATH_SIZE];
        text = take_line(text, line, sizeof line);
        const char *controllers = strchr(line, ':');
        const char *path = controllers ? strchr(controllers + 1, ':') : NULL;
        if (path && (mount->is_v1 ? lists_cpu(controllers + 1, (size_t)(path - controllers - 1))
                                  : text_after(line, "0::") != NULL))
            return place(mount, path + 1, directory);
    }
    return false;
}
