#include "parser/vmm_dialogue.h"

#include <jansson.h>

#include "base/scope.h"
#include "base/text.h"

/* QEMU keeps the devices that have an id in the first, and the others in the second. */
static const char *const device_folders[] = {"/machine/peripheral", "/machine/peripheral-anon"};

enum qmp_step {
    QMP_GREETING,
    QMP_CAPABILITIES,
    QMP_DEVICES,
    QMP_CID,
};

struct vmm_dialogue {
    enum vmm_kind kind;
    size_t received;
    byte_vec pending; /* the HTTP response so far, or QMP's unfinished line */

    enum qmp_step step;
    size_t folder;
};

struct vmm_dialogue *vmm_dialogue_create(enum vmm_kind kind, byte_vec *request)
{
    struct vmm_dialogue *dialogue = NEW(struct vmm_dialogue);
    dialogue->kind = kind;
    if (kind == VMM_QEMU)
        return dialogue; /* nothing is sent before the socket has greeted as QMP */
    char text[128];
    TEXT_FORMAT(text, "GET %s HTTP/1.1\r\nHost: localhost\r\nAccept: application/json\r\n\r\n",
                kind == VMM_FIRECRACKER ? "/vm/config" : "/api/v1/vm.info");
    byte_vec_append(request, text, strlen(text));
    return dialogue;
}

void vmm_dialogue_destroy(struct vmm_dialogue *dialogue)
{
    if (dialogue)
        VEC_FREE(&dialogue->pending);
    free(dialogue);
}

/* Both VMMs use the micro-http crate, which sends a JSON document whole, never in chunks, and stays
 * connected. */
static enum dialogue_status feed_http(struct vmm_dialogue *dialogue, const void *bytes, size_t size,
                                      struct vmm_arguments *arguments)
{
    static const char success[] = "HTTP/1.1 200", gap[] = "\r\n\r\n";
    byte_vec *response = &dialogue->pending;
    byte_vec_append(response, bytes, size);
    const uint8_t *body = memmem(response->items, response->count, gap, strlen(gap));
    if (!body)
        return DIALOGUE_GOES_ON;
    if (!text_after((const char *)response->items, success))
        return DIALOGUE_FAILED;
    size_t length = response->count - (size_t)((body += strlen(gap)) - response->items);
    json_t *document = json_loadb((const char *)body, length, JSON_DECODE_INT_AS_REAL, NULL);
    json_decref(document);
    if (!document)
        return DIALOGUE_GOES_ON;
    bool is_understood = dialogue->kind == VMM_FIRECRACKER
                             ? vmm_arguments_add_firecracker_config(body, length, arguments)
                             : vmm_arguments_add_cloud_hypervisor_info(body, length, arguments);
    return is_understood ? DIALOGUE_ANSWERED : DIALOGUE_FAILED;
}

/* Takes the command. */
static enum dialogue_status send_qmp(struct vmm_dialogue *dialogue, enum qmp_step next, json_t *command,
                                     byte_vec *request)
{
    AUTO_FREE char *text = json_dumps(command, JSON_COMPACT);
    json_decref(command);
    if (!text)
        return DIALOGUE_FAILED;
    byte_vec_append(request, text, strlen(text));
    VEC_PUSH(request, '\n');
    dialogue->step = next;
    return DIALOGUE_GOES_ON;
}

static enum dialogue_status ask_for_devices(struct vmm_dialogue *dialogue, byte_vec *request)
{
    if (dialogue->folder == ARRAY_COUNT(device_folders))
        return DIALOGUE_FAILED;
    const char *folder = device_folders[dialogue->folder];
    return send_qmp(dialogue, QMP_DEVICES,
                    json_pack("{ss s{ss}}", "execute", "qom-list", "arguments", "path", folder), request);
}

static enum dialogue_status take_devices(struct vmm_dialogue *dialogue, const json_t *devices,
                                         byte_vec *request)
{
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const char *name, *type;
        char path[256];
        if (json_unpack(json_array_get(devices, i), "{ss ss}", "name", &name, "type", &type) == 0 &&
            text_after(type, "child<vhost-vsock-") &&
            TEXT_FORMAT(path, "%s/%s", device_folders[dialogue->folder], name))
            return send_qmp(dialogue, QMP_CID,
                            json_pack("{ss s{ss ss}}", "execute", "qom-get", "arguments", "path", path,
                                      "property", "guest-cid"),
                            request);
    }
    dialogue->folder++;
    return ask_for_devices(dialogue, request);
}

static enum dialogue_status take_qmp_message(struct vmm_dialogue *dialogue, const json_t *message,
                                             byte_vec *request, struct vmm_arguments *arguments)
{
    if (dialogue->step == QMP_GREETING && json_object_get(message, "QMP"))
        return send_qmp(dialogue, QMP_CAPABILITIES, json_pack("{ss}", "execute", "qmp_capabilities"),
                        request);
    if (dialogue->step == QMP_GREETING || !json_is_object(message))
        return DIALOGUE_FAILED;
    if (json_object_get(message, "event"))
        return DIALOGUE_GOES_ON;
    /* An error has no result. A folder of devices is missing until its first device is made. */
    const json_t *result = json_object_get(message, "return");
    if (dialogue->step == QMP_CAPABILITIES)
        return ask_for_devices(dialogue, request);
    if (dialogue->step == QMP_DEVICES)
        return take_devices(dialogue, result, request);
    return vmm_arguments_set_vhost_cid(arguments, (uint64_t)json_integer_value(result)) ? DIALOGUE_ANSWERED
                                                                                        : DIALOGUE_FAILED;
}

static enum dialogue_status feed_qmp(struct vmm_dialogue *dialogue, const char *bytes, size_t size,
                                     byte_vec *request, struct vmm_arguments *arguments)
{
    enum dialogue_status status = DIALOGUE_GOES_ON;
    byte_vec *line = &dialogue->pending;
    for (size_t i = 0; i < size && status == DIALOGUE_GOES_ON; i++) {
        VEC_PUSH(line, bytes[i]);
        if (bytes[i] != '\n')
            continue;
        json_t *message = json_loadb((const char *)line->items, line->count, 0, NULL);
        status = take_qmp_message(dialogue, message, request, arguments);
        json_decref(message);
        line->count = 0;
    }
    return status;
}

enum dialogue_status vmm_dialogue_feed(struct vmm_dialogue *dialogue, const void *bytes, size_t size,
                                       byte_vec *request, struct vmm_arguments *arguments)
{
    dialogue->received += size;
    if (dialogue->received > VMM_ANSWER_MAX)
        return DIALOGUE_FAILED;
    return dialogue->kind == VMM_QEMU ? feed_qmp(dialogue, bytes, size, request, arguments)
                                      : feed_http(dialogue, bytes, size, arguments);
}
