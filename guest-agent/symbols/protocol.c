#include "symbols/protocol.h"

#include <string.h>

bool child_reply_parse_dso_info(const uint8_t *reply, size_t size, struct dso_info *info)
{
    if (size != sizeof *info)
        return false;
    memcpy(info, reply, sizeof *info);
    return info->build_id.size <= BUILD_ID_MAX;
}

bool child_reply_parse_symbols(const uint8_t *reply, size_t size, struct symbol_result *results, size_t count)
{
    const char *next = (const char *)reply, *end = next + size;
    for (size_t i = 0; i < count; i++) {
        ptrdiff_t room = end - next - (ptrdiff_t)sizeof results[i].address;
        if (room <= 0 || !memchr(end - room, '\0', (size_t)MIN(room, SYMBOL_NAME_SIZE)))
            return false;
        memcpy(&results[i].address, next, sizeof results[i].address);
        results[i].name = end - room;
        next = results[i].name + strlen(results[i].name) + 1;
    }
    return true;
}
