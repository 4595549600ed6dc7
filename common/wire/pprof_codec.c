#include "wire/pprof_codec.h"

#include "pprof.pb-c.h"

void pprof_encode_string(const char *text, byte_vec *bytes)
{
    Vmperf__Pprof part = VMPERF__PPROF__INIT;
    part.strings = &(ProtobufCBinaryData){strlen(text), (uint8_t *)text};
    part.n_strings = 1;
    wire_pack(&part.base, bytes);
}

void pprof_encode_header(const struct pprof_header *header, byte_vec *bytes)
{
    Vmperf__Pprof__Unit units[] = {VMPERF__PPROF__UNIT__INIT, VMPERF__PPROF__UNIT__INIT};
    for (size_t i = 0; i < ARRAY_COUNT(units); i++) {
        units[i].type = header->units[i].first;
        units[i].unit = header->units[i].second;
    }
    Vmperf__Pprof part = VMPERF__PPROF__INIT;
    part.units = (Vmperf__Pprof__Unit *[]){&units[0], &units[1]};
    part.n_units = ARRAY_COUNT(units);
    part.period_unit = &units[1];
    part.period = header->period;
    part.time_ns = header->time_ns;
    part.duration_ns = header->duration_ns;
    wire_pack(&part.base, bytes);
}

void pprof_encode_comment(int64_t text, byte_vec *bytes)
{
    Vmperf__Pprof part = VMPERF__PPROF__INIT;
    part.comments = &text;
    part.n_comments = 1;
    wire_pack(&part.base, bytes);
}

void pprof_encode_mapping(const struct pprof_mapping *mapping, byte_vec *bytes)
{
    Vmperf__Pprof__Mapping message = VMPERF__PPROF__MAPPING__INIT;
    message.id = mapping->id;
    message.start = mapping->start;
    message.limit = mapping->limit;
    message.file_offset = mapping->file_offset;
    message.file = mapping->file;
    message.build_id = mapping->build_id;
    /* Without it, pprof would by default look for a guest's file on the machine that it runs on. */
    message.has_functions = true;
    Vmperf__Pprof part = VMPERF__PPROF__INIT;
    part.mappings = (Vmperf__Pprof__Mapping *[]){&message};
    part.n_mappings = 1;
    wire_pack(&part.base, bytes);
}

void pprof_encode_function(uint64_t id, int64_t name, byte_vec *bytes)
{
    Vmperf__Pprof__Function function = VMPERF__PPROF__FUNCTION__INIT;
    function.id = id;
    function.name = name;
    Vmperf__Pprof part = VMPERF__PPROF__INIT;
    part.functions = (Vmperf__Pprof__Function *[]){&function};
    part.n_functions = 1;
    wire_pack(&part.base, bytes);
}

void pprof_encode_location(uint64_t id, uint64_t function, uint64_t mapping, uint64_t address,
                           byte_vec *bytes)
{
    Vmperf__Pprof__Line line = VMPERF__PPROF__LINE__INIT;
    line.function = function;
    Vmperf__Pprof__Location location = VMPERF__PPROF__LOCATION__INIT;
    location.id = id;
    location.mapping = mapping;
    location.address = address;
    location.lines = (Vmperf__Pprof__Line *[]){&line};
    location.n_lines = 1;
    Vmperf__Pprof part = VMPERF__PPROF__INIT;
    part.locations = (Vmperf__Pprof__Location *[]){&location};
    part.n_locations = 1;
    wire_pack(&part.base, bytes);
}

void pprof_encode_sample(const struct pprof_sample *sample, byte_vec *bytes)
{
    Vmperf__Pprof__Label labels[PPROF_LABELS_MAX], *pointers[PPROF_LABELS_MAX];
    for (size_t i = 0; i < sample->label_count; i++) {
        vmperf__pprof__label__init(&labels[i]);
        labels[i].key = sample->labels[i].first;
        labels[i].text = sample->labels[i].second;
        pointers[i] = &labels[i];
    }
    Vmperf__Pprof__Sample message = VMPERF__PPROF__SAMPLE__INIT;
    message.locations = (uint64_t *)sample->locations;
    message.n_locations = sample->location_count;
    message.values = (int64_t *)sample->values;
    message.n_values = ARRAY_COUNT(sample->values);
    message.labels = pointers;
    message.n_labels = sample->label_count;
    Vmperf__Pprof part = VMPERF__PPROF__INIT;
    part.samples = (Vmperf__Pprof__Sample *[]){&message};
    part.n_samples = 1;
    wire_pack(&part.base, bytes);
}
