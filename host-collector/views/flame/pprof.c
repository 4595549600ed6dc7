#include <zlib.h>

#include "base/text.h"
#include "views/flame/formats.h"
#include "wire/pprof_codec.h"

enum {
    CHUNK_SIZE = 64 << 10,
    PAGE_SIZE_MIN = 4096,
    GZIP_WINDOW_BITS = 15 + 16,
};

/* The strings are the report's names, under their own numbers, and then those that are added here. */
struct writer {
    FILE *out;
    z_stream gzip;
    byte_vec pending;
    int64_t string_count;
};

static void compress_pending(struct writer *writer, int flush)
{
    writer->gzip.next_in = writer->pending.items;
    writer->gzip.avail_in = (uInt)writer->pending.count;
    do {
        uint8_t chunk[CHUNK_SIZE];
        writer->gzip.next_out = chunk;
        writer->gzip.avail_out = sizeof chunk;
        deflate(&writer->gzip, flush);
        fwrite(chunk, 1, sizeof chunk - writer->gzip.avail_out, writer->out);
    } while (writer->gzip.avail_out == 0);
    writer->pending.count = 0;
}

/* Where the next part goes. */
static byte_vec *next_part(struct writer *writer)
{
    if (writer->pending.count >= CHUNK_SIZE)
        compress_pending(writer, Z_NO_FLUSH);
    return &writer->pending;
}

static int64_t add_string(struct writer *writer, const char *text)
{
    pprof_encode_string(text, next_part(writer));
    return writer->string_count++;
}

static void add_comment(struct writer *writer, const char *guest, const char *text)
{
    char line[1024];
    TEXT_FORMAT(line, "%s: %s", guest, text);
    int64_t string = add_string(writer, line);
    pprof_encode_comment(string, next_part(writer));
}

static void write_heading(struct writer *writer, const struct report *report)
{
    struct pprof_header header = {.period = (int64_t)report->period_ns,
                                  .time_ns = (int64_t)report->wall_ns,
                                  .duration_ns = (int64_t)report->span_ns};
    header.units[0].first = add_string(writer, "samples");
    header.units[0].second = add_string(writer, "count");
    header.units[1].first = add_string(writer, report->timed ? "cpu" : report->event);
    header.units[1].second = add_string(writer, report->off_cpu ? "microseconds"
                                                : report->timed ? "nanoseconds"
                                                                : "count");
    pprof_encode_header(&header, next_part(writer));
    VEC_EACH(guest, &report->guests) {
        VEC_EACH(fact, &guest->facts) {
            char text[512];
            TEXT_FORMAT(text, "%s %s (%s)", fact->label, fact->value, fact->detail);
            add_comment(writer, guest->name, text);
        }
        VEC_EACH(note, &guest->notes)
            add_comment(writer, guest->name, note->text);
    }
}

/* pprof takes the first file for the program, so the one with the heaviest user frame goes first. */
static uint32_t main_file(const struct report *report)
{
    uint32_t file = 0;
    uint64_t most = 0;
    VEC_EACH(frame, &report->frames) {
        const struct frame_name *name = report_name(report, frame->name);
        if (frame_is_user_code(name->kind) && frame->weight > most &&
            report_file(report, frame->name)[0] == '/' && !strstr(report_file(report, frame->name), ".so")) {
            most = frame->weight;
            file = name->file;
        }
    }
    return file;
}

/* The file is described as if it were loaded at the addresses that it was linked for, in whole pages. */
static void write_mapping(struct writer *writer, const struct report *report, uint32_t file)
{
    const struct file_identity *identity = report_name(report, file)->identity;
    struct pprof_mapping mapping = {.id = file, .file = file};
    if (identity) {
        uint64_t into_page = identity->code.address % PAGE_SIZE_MIN;
        mapping.start = identity->code.address - into_page;
        mapping.limit = roundup(identity->code.address + identity->code.size, PAGE_SIZE_MIN);
        mapping.file_offset = identity->code.offset - MIN(into_page, identity->code.offset);
        char build_id[2 * BUILD_ID_MAX + 1] = "";
        for (size_t i = 0; i < identity->build_id.size; i++)
            TEXT_APPEND(build_id, "%02x", identity->build_id.bytes[i]);
        mapping.build_id = add_string(writer, build_id);
    }
    pprof_encode_mapping(&mapping, next_part(writer));
}

static void write_names(struct writer *writer, const struct report *report)
{
    VEC_EACH(name, &report->tree.names)
        add_string(writer, name->text);
    uint32_t first = main_file(report);
    if (first)
        write_mapping(writer, report, first);
    for (uint32_t number = 1; number < report->tree.names.count; number++) {
        const struct frame_name *name = report_name(report, number);
        if (name->kind == FRAME_FILE && number != first)
            write_mapping(writer, report, number);
        /* Even for an address: pprof numbers the functions that it adds from the count of these. */
        pprof_encode_function(number, number, next_part(writer));
        pprof_encode_location(number, calltree_function_of(&report->tree, number), name->file, name->address,
                              next_part(writer));
    }
}

/* A VM, a target, a process and a thread are labels here, which pprof can filter by, and not frames. */
static void write_samples(struct writer *writer, const struct report *report)
{
    int64_t keys[] = {[FRAME_VM] = 0, [FRAME_TARGET] = 0};
    keys[FRAME_VM] = add_string(writer, "vm");
    keys[FRAME_TARGET] = add_string(writer, "target");
    keys[FRAME_PROCESS] = add_string(writer, "process");
    keys[FRAME_THREAD] = add_string(writer, "thread");
    uint32_t stack[REPORT_DEPTH_MAX + 1] = {0};
    VEC_EACH(frame, &report->frames) {
        stack[frame->depth] = frame->name;
        if (!frame->self_weight)
            continue;
        uint64_t locations[REPORT_DEPTH_MAX];
        struct pprof_sample sample = {.locations = locations,
                                      .values = {(int64_t)frame->self_samples, (int64_t)frame->self_weight}};
        uint32_t outermost = 1;
        for (; outermost < frame->depth && sample.label_count < PPROF_LABELS_MAX; outermost++) {
            int64_t key = keys[report_name(report, stack[outermost])->kind];
            if (!key)
                break;
            sample.labels[sample.label_count++] = (struct pprof_pair){key, stack[outermost]};
        }
        for (uint32_t depth = frame->depth; depth >= outermost; depth--)
            locations[sample.location_count++] = stack[depth];
        pprof_encode_sample(&sample, next_part(writer));
    }
}

static void *allocate_for_zlib(void *context, uInt count, uInt size)
{
    (void)context;
    return memory_allocate(count, size);
}

void flame_write_pprof(FILE *out, const struct report *report)
{
    /* With an allocator that does not fail, neither does zlib. */
    struct writer writer = {.out = out, .gzip.zalloc = allocate_for_zlib};
    deflateInit2(&writer.gzip, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS, 8, Z_DEFAULT_STRATEGY);
    write_names(&writer, report);
    write_heading(&writer, report);
    write_samples(&writer, report);
    compress_pending(&writer, Z_FINISH);
    deflateEnd(&writer.gzip);
    VEC_FREE(&writer.pending);
}
