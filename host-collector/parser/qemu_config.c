#include "parser/qemu_config.h"

#include "base/ini_file.h"
#include "base/text.h"
#include "parser/qemu_arguments.h"
#include "parser/qemu_devices.h"

struct config_group {
    struct vmm_arguments *arguments;
    bool is_device;
    char driver[64], cid[64];
    char option[16], argument[1024]; /* the same group, as on a command line */
};

static void end_group(const struct config_group *group)
{
    qemu_devices_take(group->option, group->argument, group->arguments->is_pc, &group->arguments->config);
    if (group->is_device)
        qemu_arguments_add_device(group->driver, group->cid, group->arguments);
}

static int on_heading(void *context, char *text, int line, struct error *error)
{
    (void)line, (void)error;
    struct config_group *group = context;
    end_group(group);
    *group = (struct config_group){group->arguments,
                                   .is_device = text_equal(text, "device") || text_after(text, "device ")};
    TEXT_FORMAT(group->option, "%.*s", (int)strcspn(text, " "), text_equal(text, "memory") ? "m" : text);
    const char *id = strchr(text, '"');
    if (id)
        TEXT_FORMAT(group->argument, "id=%.*s,", (int)strcspn(id + 1, "\","), id + 1);
    return 0;
}

static int on_entry(void *context, const char *key, char *value, int line, struct error *error)
{
    (void)line, (void)error;
    struct config_group *group = context;
    const char *plain = ini_file_unquote(value, NULL);
    if (plain && !strchr(plain, ','))
        TEXT_APPEND(group->argument, "%s=%s,", key, plain);
    if (plain && text_equal(key, "driver"))
        TEXT_COPY(group->driver, plain);
    else if (plain && text_equal(key, "guest-cid"))
        TEXT_COPY(group->cid, plain);
    return 0;
}

void qemu_config_parse(const void *bytes, size_t size, struct vmm_arguments *arguments)
{
    struct config_group group = {.arguments = arguments};
    int line;
    if (size &&
        ini_file_parse(bytes, size, &(struct ini_file_hooks){&group, on_heading, on_entry}, &line, NULL) == 0)
        end_group(&group);
}
