#include "symbols/protocol.h"

#include <string.h>

bool child_reply_parse_facts(const uint8_t *reply, size_t size, struct source_facts *facts)
{
    if (size != sizeof *facts)
        return false;
    memcpy(facts, reply, sizeof *facts);
    return facts->build_id.size <= BUILD_ID_MAX;
}

bool child_reply_parse_answers(const uint8_t *reply, size_t size, struct symbol_answer *answers, size_t count)
{
    const char *next = (const char *)reply, *end = next + size;
    for (size_t i = 0; i < count; i++) {
        ptrdiff_t room = end - next - (ptrdiff_t)sizeof answers[i].address;
        if (room <= 0 || !memchr(end - room, '\0', (size_t)MIN(room, SYMBOL_NAME_SIZE)))
            return false;
        memcpy(&answers[i].address, next, sizeof answers[i].address);
        answers[i].name = end - room;
        next = answers[i].name + strlen(answers[i].name) + 1;
    }
    return true;
}
