#include "store/coder.h"

#include "base/text.h"

enum {
    /* Longer than any text of the model, which may then grow without a new format. */
    TEXT_LENGTH_MAX = 4096,
};

void coder_fail(struct coder *coder, const char *failure)
{
    if (!coder->failure)
        coder->failure = failure;
    /* From here on nothing changes. */
    if (!coder->output)
        coder->zeros = UINT64_MAX;
}

void coder_put_leb128(byte_vec *output, uint64_t value)
{
    VEC_RESERVE(output, output->count + 10);
    for (; value >= 0x80; value >>= 7)
        output->items[output->count++] = (uint8_t)(value | 0x80);
    output->items[output->count++] = (uint8_t)value;
}

static void put_zeros(struct coder *coder)
{
    if (!coder->zeros)
        return;
    coder_put_leb128(coder->output, 0);
    coder_put_leb128(coder->output, coder->zeros - 1);
    coder->zeros = 0;
}

bool coder_take_leb128(struct coder *coder, uint64_t *value)
{
    *value = 0;
    for (unsigned shift = 0; shift < 64 && coder->next < coder->end; shift += 7) {
        uint8_t byte = *coder->next++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

uint64_t coder_transfer(struct coder *coder, uint64_t given)
{
    if (!coder->output) {
        uint64_t value;
        if (coder_take_leb128(coder, &value) && (value || coder_take_leb128(coder, &coder->zeros)))
            return value;
        coder_fail(coder, "it ends too early");
        return 0;
    }
    if (given) {
        put_zeros(coder);
        coder_put_leb128(coder->output, given);
    } else {
        coder->zeros++;
    }
    return given;
}

void coder_finish(struct coder *coder)
{
    if (coder->output)
        put_zeros(coder);
    else if (coder->zeros || coder->next != coder->end)
        coder_fail(coder, "it goes on past its end");
}

uint32_t coder_bounded(struct coder *coder, uint32_t kept, uint32_t given, uint32_t most)
{
    uint64_t value = kept;
    coder_change(coder, &value, given, 0);
    if (value <= most)
        return (uint32_t)value;
    coder_fail(coder, "a status or a length is out of range");
    return kept;
}

static void write_text(struct coder *coder, char *kept, size_t size, const char *given)
{
    if (text_equal(kept, given)) {
        coder_number(coder, 0);
        return;
    }
    text_copy(kept, size, given);
    coder_number(coder, strlen(kept) + 1);
    for (const char *next = kept; *next; next++)
        coder_number(coder, (uint8_t)*next);
}

static void read_text(struct coder *coder, char *kept, size_t size, uint64_t length)
{
    if (length > TEXT_LENGTH_MAX) {
        coder_fail(coder, "a text is too long");
        return;
    }
    char text[TEXT_LENGTH_MAX + 1];
    for (size_t i = 0; i < length; i++)
        text[i] = (char)coder_number(coder, 0);
    text[length] = '\0';
    text_clean(kept, size, text);
}

void coder_text(struct coder *coder, char *kept, size_t size, const char *given)
{
    if (coder->output) {
        write_text(coder, kept, size, given);
        return;
    }
    uint64_t mark = coder_number(coder, 0);
    if (mark)
        read_text(coder, kept, size, mark - 1);
}
