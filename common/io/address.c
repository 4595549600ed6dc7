#include "io/address.h"

#include <string.h>

#include "base/parse.h"
#include "base/text.h"

static int parse_port(const char *text, struct address *address, struct error *error)
{
    uint64_t port;
    if (parse_in_range("the port", text, 1, UINT32_MAX - 1, &port, error) < 0)
        return -1;
    address->port = (uint32_t)port;
    return 0;
}

static int parse_path(const char *path, size_t length, struct address *address, struct error *error)
{
    if (length == 0)
        return error_set(error, "the path is missing");
    if (length >= sizeof address->path)
        return error_set(error, "a socket's path can have at most %zu bytes", sizeof address->path - 1);
    memcpy(address->path, path, length);
    return 0;
}

static int parse_cid_and_port(const char *text, struct address *address, struct error *error)
{
    char digits[32];
    int length = (int)strcspn(text, ":");
    TEXT_FORMAT(digits, "%.*s", length, text);
    uint64_t cid;
    if (parse_in_range("a guest's CID", digits, ADDRESS_FIRST_GUEST_CID, UINT32_MAX - 1, &cid, error) < 0)
        return -1;
    address->cid = (uint32_t)cid;
    return text[length] ? parse_port(text + length + 1, address, error) : 0;
}

static int parse_path_and_port(const char *text, struct address *address, struct error *error)
{
    const char *colon = strrchr(text, ':');
    if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")])
        return parse_path(text, strlen(text), address, error);
    if (parse_port(colon + 1, address, error) < 0)
        return -1;
    return parse_path(text, (size_t)(colon - text), address, error);
}

/* Of the `forms`, suggests the one whose transport is spelt most like the one in `text`. */
static int refuse_transport(const char *text, const char *const *forms, size_t count, struct error *error)
{
    char typed[32];
    TEXT_FORMAT(typed, "%.*s", (int)strcspn(text, ":"), text);
    struct text_nearest nearest = {.typed = text[0] == '/' || text[0] == '.' ? "unix" : typed};
    const char *best = forms[0];
    char all[96] = "";
    for (size_t i = 0; i < count; i++) {
        char transport[16];
        TEXT_FORMAT(transport, "%.*s", (int)strcspn(forms[i], ":"), forms[i]);
        text_nearest_offer(&nearest, transport);
        if (text_equal(nearest.best, transport))
            best = forms[i];
        TEXT_APPEND(all, "%s%s", i ? ", " : "", forms[i]);
    }
    return error_set(error, "unknown form; the nearest is %s (there are %s)", best, all);
}

static int parse(const char *text, bool listening, struct address *address, struct error *error)
{
    static const char *const listen_forms[] = {"vsock:PORT", "unix:PATH"};
    static const char *const remote_forms[] = {"vsock:CID[:PORT]", "hybrid:PATH[:PORT]", "unix:PATH"};
    *address = (struct address){.port = ADDRESS_DEFAULT_PORT};
    const char *rest = text_after(text, "unix:");
    if (rest) {
        address->kind = ADDRESS_UNIX;
        return parse_path(rest, strlen(rest), address, error);
    }
    rest = text_after(text, "vsock:");
    if (rest) {
        address->kind = ADDRESS_VSOCK;
        return listening ? parse_port(rest, address, error) : parse_cid_and_port(rest, address, error);
    }
    if (listening)
        return refuse_transport(text, listen_forms, ARRAY_COUNT(listen_forms), error);
    rest = text_after(text, "hybrid:");
    if (!rest)
        return refuse_transport(text, remote_forms, ARRAY_COUNT(remote_forms), error);
    address->kind = ADDRESS_HYBRID;
    return parse_path_and_port(rest, address, error);
}

int address_parse_remote(const char *text, struct address *address, struct error *error)
{
    return parse(text, false, address, error) < 0 ? error_prefix(error, "address \"%.160s\"", text) : 0;
}

int address_parse_listen(const char *text, struct address *address, struct error *error)
{
    return parse(text, true, address, error) < 0 ? error_prefix(error, "address \"%.160s\"", text) : 0;
}

const char *address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE])
{
    if (address->kind == ADDRESS_UNIX)
        text_format(text, ADDRESS_TEXT_SIZE, "unix:%s", address->path);
    else if (address->kind == ADDRESS_HYBRID)
        text_format(text, ADDRESS_TEXT_SIZE, "hybrid:%s:%u", address->path, address->port);
    else if (address->cid)
        text_format(text, ADDRESS_TEXT_SIZE, "vsock:%u:%u", address->cid, address->port);
    else
        text_format(text, ADDRESS_TEXT_SIZE, "vsock:%u", address->port);
    return text;
}
